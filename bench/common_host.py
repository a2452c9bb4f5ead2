#!/usr/bin/env python3
"""Runs a command as in a default container on Linux before 6.13: common_host.py COMMAND...

There madvise knows no guard markers, and io_uring, userfaultfd and process_madvise are refused.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

MADVISE = {"x86_64": 28, "aarch64": 233}
USERFAULTFD = {"x86_64": 323, "aarch64": 282}
IO_URING_SETUP, PROCESS_MADVISE = 425, 440
GUARD_ADVICE = [102, 103]

LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06  # classic BPF
CALL, THIRD_ARGUMENT = 0, 32  # offsets in struct seccomp_data
ALLOW, FAIL = 0x7FFF0000, 0x50000
SET_SECCOMP, SET_NO_NEW_PRIVS, FILTER_MODE = 22, 38, 2  # for prctl


def instruction(code, operand, skip_if_true=0, skip_if_false=0):
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)


def refusals(values, error):
    """Instructions that fail the call if the loaded word is one of `values`."""
    return [step for value in values
            for step in (instruction(JUMP_IF_EQUAL, value, skip_if_false=1), instruction(RETURN, FAIL | error))]


def enter():
    """Puts this process, and all that it starts from now on, under the filter. It needs no privilege."""
    machine = platform.machine()
    if machine not in MADVISE:
        sys.exit(f"the common host's filter is not written for {machine}")
    on_advice = [instruction(LOAD_WORD, THIRD_ARGUMENT), *refusals(GUARD_ADVICE, errno.EINVAL)]
    steps = [
        instruction(LOAD_WORD, CALL),
        *refusals([IO_URING_SETUP, USERFAULTFD[machine], PROCESS_MADVISE], errno.EPERM),
        instruction(JUMP_IF_EQUAL, MADVISE[machine], skip_if_false=len(on_advice)),
        *on_advice,
        instruction(RETURN, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int] + 4 * [ctypes.c_ulong]
    if prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(SET_SECCOMP, FILTER_MODE, ctypes.addressof(program), 0, 0):
        sys.exit(f"the kernel refused a seccomp filter: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    enter()
    try:
        os.execvp(sys.argv[1], sys.argv[1:])
    except OSError as error:
        sys.exit(f"{sys.argv[1]}: {error.strerror}")
