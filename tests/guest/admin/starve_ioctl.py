# SPDX-License-Identifier: GPL-2.0
"""starve_ioctl.py PATH COMMAND NUMBER...

Makes an ioctl whose argument starts with those numbers. Its first allocation fails, then its second, and
so on until a call meets no failure. Prints how many gave ENOMEM.
"""

import errno
import fcntl
import itertools
import os
import struct
import sys

path, command, numbers = sys.argv[1], int(sys.argv[2], 0), [int(it, 0) for it in sys.argv[3:]]
argument = struct.pack(f"{len(numbers)}Q", *numbers).ljust(command >> 16 & 0x3FFF, b"\0")
target, knob = os.open(path, os.O_RDONLY), os.open("/proc/self/fail-nth", os.O_RDWR)
failures = 0
for nth in itertools.count(1):
    buffer, error = bytearray(argument), 0
    os.pwrite(knob, b"%d" % nth, 0)
    try:
        fcntl.ioctl(target, command, buffer)
    except OSError as refusal:
        error = refusal.errno
    left = int(os.pread(knob, 16, 0))
    os.pwrite(knob, b"0", 0)
    # The same knob fails the copying of the argument.
    assert error in (0, errno.ENOMEM, errno.EFAULT) and not (left and error), os.strerror(error)
    failures += error == errno.ENOMEM
    if left:
        break
print(failures)
