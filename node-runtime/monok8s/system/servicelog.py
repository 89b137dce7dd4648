"""Reads a service's log from a mark on. A mark counts bytes from the start of the boot, so it survives rotation."""

import fcntl
import os
from contextlib import suppress

from monok8s.base import paths
from monok8s.base.process import masked
from monok8s.system import logrotation

_READ = 256 * 1024


def _last(service: str, start: int | None) -> tuple[int, bytes]:
    """Where the log ends, and what it holds from `start` on."""
    log, content = paths.LOGS / f"{service}.log", b""
    with suppress(FileNotFoundError), log.open("rb") as stream:
        fcntl.flock(stream, fcntl.LOCK_SH)
        size = stream.seek(0, os.SEEK_END)
        end = logrotation.taken_from(log) + size
        wanted = 0 if start is None else max(0, min(end - start, _READ))
        if wanted > size:
            with suppress(FileNotFoundError), logrotation.older(log).open("rb") as older:
                older.seek(max(0, older.seek(0, os.SEEK_END) - (wanted - size)))
                content = older.read()
        stream.seek(max(0, size - wanted))
        return end, content + stream.read(min(size, wanted))
    return 0, b""


def mark(service: str) -> int:
    return _last(service, None)[0]


def since(service: str, start: int) -> list[str]:
    lines = masked(_last(service, start)[1].decode(errors="replace")).splitlines()
    return [plain[:500] for line in lines if (plain := "".join(filter(str.isprintable, line)).strip())]
