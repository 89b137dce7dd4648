"""Removes old writes from etcd's write-ahead log, where a compaction does not reach.

etcd closes a file of the log once it is 64 MiB long, and needs it until the next snapshot of its raft state. No call
asks for either, so this writes entries that change nothing until both have happened.
"""

import base64
import fcntl
import json
import logging
import mmap
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path

from monok8s.base import files, http, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import attempts

log = logging.getLogger(__name__)
_TIMEOUT = 1800
# Writers, entries for each, and an entry's size. etcd syncs its disk once for those that arrive together.
_TO_FILL, _TO_COUNT = (1, 8, 1 << 18), (8, 64, 0)


def _segments() -> list[Path]:
    return sorted((paths.ETCD / "member/wal").glob("*.wal"))


def _index(file: Path) -> int:
    """A segment's first entry, or a snapshot's last."""
    return int(file.stem.rpartition("-")[2], 16)


def _holds(segment: Path, pattern: re.Pattern[bytes]) -> bool:
    with (
        suppress(FileNotFoundError),
        segment.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return pattern.search(data) is not None
    return False


def _is_locked(segment: Path) -> bool:
    with suppress(FileNotFoundError), segment.open("r+b") as stream:
        try:
            fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def _is_released(segment: Path) -> bool:
    """etcd unlocks a segment that it no longer needs. One that is not running holds no lock at all."""
    later = [each for each in _segments() if each > segment]
    snapshot = max(map(_index, (paths.ETCD / "member/snap").glob("*.snap")), default=0)
    return bool(later) and _index(later[0]) <= snapshot and not _is_locked(segment) and _is_locked(later[-1])


def _write(at: str, count: int, size: int, _: object) -> None:
    """Deletes a key that does not exist."""
    context, client = http.trusting((paths.PKI / "etcd/ca.crt").read_text()), paths.PKI / "etcd/healthcheck-client"
    context.load_cert_chain(f"{client}.crt", f"{client}.key")
    body = json.dumps({"key": base64.b64encode(b"/monok8s/padding/" + bytes(size)).decode()})
    try:
        with closing(HTTPSConnection(at, 2379, timeout=30, context=context)) as connection:
            for _ in range(count):
                connection.request("POST", "/v3/kv/deleterange", body)
                if (said := (answer := connection.getresponse()).read()) and answer.status != HTTPStatus.OK:
                    raise Failure(f"etcd refuses a write: {said[:200].decode(errors='replace')}")
    except http.FAULTS as fault:
        raise Failure(f"etcd does not answer: {fault}") from None


def remove(pattern: re.Pattern[bytes], at: str = "127.0.0.1") -> None:
    """Removes this member's log up to the last match."""
    if not (last := next((segment for segment in reversed(_segments()) if _holds(segment, pattern)), None)):
        return
    log.info("clearing etcd's log")
    for _ in attempts(_TIMEOUT, interval=0):
        if _is_released(last):
            # The oldest first, as etcd refuses a log with a gap.
            for segment in (segment for segment in _segments() if segment <= last):
                segment.unlink(missing_ok=True)
                files.sync_directory(segment.parent)
            return
        writers, count, size = _TO_FILL if last == _segments()[-1] else _TO_COUNT
        with ThreadPoolExecutor(writers) as pool:
            list(pool.map(partial(_write, at, count, size), range(writers)))
    raise Failure(f"etcd still needs {last} after {_TIMEOUT} s; lower its snapshot-count, and run this again")
