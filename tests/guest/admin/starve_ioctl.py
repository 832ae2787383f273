# SPDX-License-Identifier: GPL-2.0
"""starve_ioctl.py PATH COMMAND NUMBER STRIDE

Makes an ioctl whose argument starts with NUMBER, which rises by STRIDE each time. Its first allocation or
copy fails, then its second, and so on until a call meets no failure. Prints how many calls met one. Most
get over it, since kvmalloc has a second way.
"""

import errno
import fcntl
import itertools
import os
import struct
import sys

path, (command, number, stride) = sys.argv[1], (int(it, 0) for it in sys.argv[2:])
target, knob = os.open(path, os.O_RDONLY), os.open("/proc/self/fail-nth", os.O_RDWR)
for nth in itertools.count(1):
    buffer, error = bytearray(command >> 16 & 0x3FFF), 0
    struct.pack_into("Q", buffer, 0, number + nth * stride)
    os.pwrite(knob, b"%d" % nth, 0)
    try:
        fcntl.ioctl(target, command, buffer)
    except OSError as refusal:
        error = refusal.errno
    try:
        left = int(os.pread(knob, 16, 0))
        os.pwrite(knob, b"0", 0)
    except OSError:
        # The failure was still to come, and has hit one of these.
        left = 1
    assert error in (0, errno.ENOMEM, errno.EFAULT) and not (left and error), os.strerror(error)
    if left:
        break
print(nth - 1)
