// Other uses of sockets and pipes, all on loopback. The twin of bench/src/wide/network.rs.
package main

import (
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

func init() {
	nothing := func(end) {}
	repeated("tcp", 1, "ns/roundtrip", roundTrips(tcpPair, nothing))
	repeated("tcp_deadlines", 100, "ns/roundtrip", roundTrips(tcpPair, setDeadline))
	repeated("unix", 100, "ns/roundtrip", roundTrips(unixPair, nothing))
	repeated("pipes", 1, "ns/roundtrip", roundTrips(pipePair, nothing))
	repeated("udp", 1, "ns/roundtrip", roundTrips(udpPair, nothing))
	repeated("connects", 10, "ns/connection", connects)
	repeated("bulk", 1, "ns/64KiB", bulk)
}

const trips = 10_000

// end is one end of a connection.
type end = io.ReadWriteCloser

func tcpPair() [2]end {
	listener := must(net.Listen("tcp4", "127.0.0.1:0"))
	defer listener.Close()
	return [2]end{must(net.Dial("tcp4", listener.Addr().String())), must(listener.Accept())}
}

func setDeadline(e end) { must(0, e.(net.Conn).SetReadDeadline(time.Now().Add(10*time.Second))) }

func unixPair() (pair [2]end) {
	for i, fd := range must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)) {
		file := os.NewFile(uintptr(fd), "")
		pair[i] = must(net.FileConn(file))
		file.Close()
	}
	return
}

type pipes struct {
	io.ReadCloser
	writer *os.File
}

func (p pipes) Write(bytes []byte) (int, error) { return p.writer.Write(bytes) }
func (p pipes) Close() error                    { p.writer.Close(); return p.ReadCloser.Close() }

func pipePair() [2]end {
	thereReader, thereWriter, err := os.Pipe()
	must(0, err)
	backReader, backWriter, err := os.Pipe()
	must(0, err)
	return [2]end{pipes{backReader, thereWriter}, pipes{thereReader, backWriter}}
}

func udpPair() [2]end {
	// Go connects a socket only as it makes it, so the second address is found first and then given up.
	placeholder := must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	second := placeholder.LocalAddr().(*net.UDPAddr)
	a := must(net.DialUDP("udp4", nil, second))
	placeholder.Close()
	return [2]end{a, must(net.DialUDP("udp4", second, a.LocalAddr().(*net.UDPAddr)))}
}

// betweenPairs times `talk` at both ends of n connections, and shares the time out over `operations`.
func betweenPairs(n, operations int, pair func() [2]end, talk func(e end, isFirst bool) int) (float64, int) {
	ends := make([]end, 0, 2*n)
	for range n {
		for _, e := range pair() {
			ends = append(ends, e)
			defer e.Close()
		}
	}
	t := time.Now()
	bytes := all(2*n, func(task int) int { return talk(ends[task], task%2 == 0) })
	return nsPer(t, operations), bytes
}

func roundTrips(pair func() [2]end, beforeRead func(end)) func(int) (float64, int) {
	return func(n int) (float64, int) {
		each := trips / n
		return betweenPairs(n, n*each, pair, func(e end, isClient bool) (bytes int) {
			buffer := make([]byte, 1024)
			for range each {
				if isClient {
					must(e.Write(buffer[:100]))
				}
				beforeRead(e)
				got := must(e.Read(buffer))
				if !isClient {
					must(e.Write(buffer[:got]))
				}
				bytes += got
			}
			return
		})
	}
}

func connects(n int) (float64, int) {
	listener, each := must(net.Listen("tcp4", "127.0.0.1:0")), 1000/n
	defer listener.Close()
	t, address := time.Now(), listener.Addr().(*net.TCPAddr)
	go func() {
		for range n * each {
			c := must(listener.Accept())
			go func() {
				defer c.Close()
				buffer := make([]byte, 1024)
				must(c.Write(buffer[:must(c.Read(buffer))]))
			}()
		}
	}()
	bytes := all(n, func(int) (s int) {
		for range each {
			c := must(net.DialTCP("tcp4", nil, address))
			must(c.Write(make([]byte, 100)))
			s += len(must(io.ReadAll(c)))
			c.Close()
		}
		return
	})
	return nsPer(t, n*each), bytes
}

func bulk(n int) (float64, int) {
	each := 2000 / n
	return betweenPairs(n, n*each, tcpPair, func(e end, isWriter bool) (bytes int) {
		block := make([]byte, 64<<10)
		for range each {
			if isWriter {
				must(e.Write(block))
			} else {
				bytes += must(io.ReadFull(e, block))
			}
		}
		return
	})
}
