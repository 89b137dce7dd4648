"""Finds damaged files on `data`, repairs them where it can, and keeps the copies for that."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from monok8s.base import files, paths
from monok8s.init import datafiles
from monok8s.init.datafiles import DataFile

log = logging.getLogger(__name__)
# Larger than any of these files, so that one which has grown wildly does not fill the memory.
_MAX_SIZE = 4 << 20


def _content(path: Path) -> bytes | None:
    """Reads a file, or gives None if it is missing. One that the disk cannot read counts as empty."""
    try:
        with path.open("rb") as stream:
            return stream.read(_MAX_SIZE)
    except FileNotFoundError:
        return None
    except OSError:
        return b""


def _is_damaged(file: DataFile, content: bytes | None, copy: bytes) -> bool:
    if content is None:
        return file.required
    return not (copy and content == copy) and not file.is_intact(content, copy)


def _put(path: Path, content: bytes | None, mode: int = 0o600) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        files.write_chunks(path, [content], mode)


def _update_copy(file: DataFile, content: bytes | None) -> None:
    if content is None:
        files.copy_of(file.path).unlink(missing_ok=True)
    elif file.copied and files.read_copy(file.path) != content:
        paths.COPIES.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.write_copy(file.path, content)


def _repair(file: DataFile, *, everything: bool) -> None:
    content = _content(file.path)
    if not _is_damaged(file, content, copy := files.read_copy(file.path)):
        _update_copy(file, content)
        return
    if (file.only_at_boot and not everything) or not (copy or file.rebuild):
        return
    new = file.rebuild(content or b"") if file.rebuild and not copy else copy
    if not file.is_cache:
        # A full disk must not keep the repair from being tried.
        with suppress(OSError):
            paths.DAMAGED.mkdir(mode=0o700, exist_ok=True)
            _put(paths.DAMAGED / file.path.name, content or b"")
    _put(file.path, new, file.mode)
    how = "restored from its copy" if copy else "removed" if new is None else "rebuilt"
    log.warning("warning: %s was damaged, and has been %s", file.path, how)
    if file.path == paths.MACHINE_ID and new:
        # The initramfs has already copied the damaged one.
        _put(paths.ETC_MACHINE_ID, new, file.mode)
    _update_copy(file, new)


def run(*, everything: bool = False) -> None:
    """Repairs files, and writes nothing where all is well. `everything` includes those that someone may be editing."""
    with files.locked(paths.COPIES_LOCK):
        for file in datafiles.checked():
            try:
                if file.copied or file.rebuild:
                    _repair(file, everything=everything)
            # Whatever one file holds, the others are still repaired and the boot goes on to its address.
            except Exception as error:
                log.log(logging.WARNING if everything else logging.DEBUG, "cannot repair %s: %s", file.path, error)


def once_per_boot() -> None:
    if not paths.DATA_CHECKED.exists():
        run(everything=True)
        files.write(paths.DATA_CHECKED, "")


def _fault(file: DataFile) -> str | None:
    content = _content(file.path)
    if not _is_damaged(file, content, copy := files.read_copy(file.path)):
        return None
    if copy:
        fix = "correct it, or run `ctl repair` on the node to go back to its last good copy"
    else:
        fix = "run `ctl repair` on the node" if file.is_cache else file.fix
    return f"{file.path} is {'missing' if content is None else 'damaged'}; {fix}"


def fault_of(path: Path) -> str | None:
    return _fault(next(file for file in datafiles.checked() if file.path == path))


def faults() -> list[str]:
    return [fault for file in datafiles.checked() if (fault := _fault(file))]


def warnings() -> list[str]:
    repaired = [
        f"{file.path} was damaged and has been repaired. The damaged file is now {kept}; look at it, and remove it"
        for file in datafiles.checked()
        if not file.is_cache and (kept := paths.DAMAGED / file.path.name).exists()
    ]
    return [*faults(), *repaired]


def forget() -> None:
    """Removes stale copies and the damaged files, which after a reset may hold the cluster's secrets."""
    shutil.rmtree(paths.DAMAGED, ignore_errors=True)
    run()
