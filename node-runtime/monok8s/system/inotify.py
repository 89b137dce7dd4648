"""Tells when files are written, replaced or removed, by inotify. Python has no module for it."""

import ctypes
import os
import struct
import threading
from collections.abc import Collection
from pathlib import Path

# As a name, it stands for every file of the directory.
ANY = "*"
_CLOSE_WRITE, _MOVED_TO, _DELETE = 0x8, 0x80, 0x200
# The watch, the mask, a cookie, and the length of the name that follows.
_EVENT = struct.Struct("iIII")


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _listen(descriptor: int, names: set[bytes], changed: threading.Event) -> None:
    while events := os.read(descriptor, 4096):
        offset = 0
        while offset < len(events):
            start = offset + _EVENT.size
            offset = start + _EVENT.unpack_from(events, offset)[3]
            # An event without a name says that others were lost.
            if ANY.encode() in names or events[start:offset].rstrip(b"\0") in (b"", *names):
                changed.set()


def notify(files: Collection[Path], changed: threading.Event) -> None:
    """Sets `changed` whenever one of the files changes, until the process exits. Their directories must exist."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = _checked(libc.inotify_init1(os.O_CLOEXEC))
    try:
        for directory in {file.parent for file in files}:
            _checked(libc.inotify_add_watch(descriptor, bytes(directory), _CLOSE_WRITE | _MOVED_TO | _DELETE))
    except OSError:
        os.close(descriptor)
        raise
    names = {os.fsencode(file.name) for file in files}
    threading.Thread(target=_listen, args=(descriptor, names, changed), daemon=True).start()
