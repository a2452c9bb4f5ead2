#include <stddef.h>
#include <stdint.h>

/* CRC-16 with the polynomial 0x1021, starting from all ones (CRC-16/IBM-3740). */
uint16_t packet_checksum(const uint8_t *bytes, size_t length) {
    uint16_t crc = 0xffff;
    for (size_t i = 0; i < length; i++) {
        crc ^= (uint16_t)(bytes[i] << 8);
        for (int bit = 0; bit < 8; bit++) {
            crc = (uint16_t)((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0));
        }
    }
    return crc;
}
