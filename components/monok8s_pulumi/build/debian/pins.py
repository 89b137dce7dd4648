"""A project's pins of Debian's packages. A set is resolved at its first use, and then changes only by an update."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.model.board import Board
from monok8s.model.flavor import Flavor
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.debian import resolving
from monok8s_pulumi.build.fetch import lockfile
from monok8s_pulumi.build.fetch.lockfile import Package, PackageSet
from monok8s_pulumi.config import ImageConfig

# Their name among the inputs of a release.
INPUT = "Debian's packages"
OLD = timedelta(days=30)
# The source of the bootloaders' tools, which every root holds.
TOOLS = tuple(resolving.source(loader.TOOLS_SOURCE) for loader in loaders.WITH_TOOLS)
Packages = Mapping[str, Package]
_carried: ContextVar[Mapping[str, PackageSet] | None] = ContextVar("carried", default=None)


def added_key(board: Board, image: ImageConfig) -> str | None:
    is_apts = image.packages and Flavor(image.flavor) is Flavor.DEBIAN
    return resolving.added(board.architecture, image.packages) if is_apts else None


def has_debians_kernel(board: Board) -> bool:
    return board.kernel is not None and board.kernel.source == "debian"


def keys_of(boards: Iterable[Board], image: ImageConfig) -> list[str]:
    """The sets that go into a release."""
    keys: set[str | None] = {*TOOLS}
    for board in boards:
        keys |= {resolving.system(board.architecture), added_key(board, image)}
        keys |= {resolving.LINUX} if has_debians_kernel(board) else set()
        keys.update(loaders.of(board).packages(board).values() if board.has_bootloader else ())
    return sorted(filter(None, keys))


def sets(keys: Iterable[str]) -> dict[str, PackageSet]:
    """Resolves those that the lock file lacks, or has for another list of packages than this monok8s installs."""
    keys = list(keys)
    if (carried := _carried.get()) is not None:
        return {key: carried[key] for key in keys if key in carried}
    known = lockfile.package_sets()
    if missing := [key for key in keys if key not in known or known[key].wanted != resolving.wanted(key)]:
        resolved = {}
        for key, found in list(resolving.current(missing, known)):
            if isinstance(found, Failure):
                raise found
            resolved[key] = found
        with lockfile.editing() as lock:
            # Another process may have been quicker, and have shown an id.
            lock.debian |= {key: found for key, found in resolved.items() if lock.debian.get(key) == known.get(key)}
        known = lock.debian
    return {key: known[key] for key in keys}


def packages(*keys: str) -> Packages:
    return {name: one for found in sets(keys).values() for name, one in found.packages.items()}


def digest(*groups: Packages) -> str:
    """Of the files alone, so neither their mirror nor the day of an update counts."""
    counted = [{name: one.digest for name, one in group.items()} for group in groups]
    return hashlib.sha256(documents.encode(counted)).hexdigest()


def digest_of(keys: Iterable[str]) -> str:
    return digest(*(found.packages for found in sets(keys).values()))


def tag_digest(source: str, keys: Iterable[str]) -> str:
    """For the tag of an image that is built from the source with that digest, and from these sets."""
    return hashlib.sha256(f"{source} {digest_of(keys)}".encode()).hexdigest()[:8]


@contextmanager
def carried_by(archive: object, held: Mapping[str, PackageSet]) -> Iterator[None]:
    """Uses an offline archive's pins, and no others. If the block accepts the archive, they go into the lock file."""
    later = {key: ours for key, ours in lockfile.package_sets().items() if key in held}
    later = {key: ours for key, ours in later.items() if ours.resolved > held[key].resolved}
    if any(digest(ours.packages) != digest(held[key].packages) for key, ours in later.items()):
        raise Failure(
            f"{archive} has older packages of Debian than {lockfile.shown()} pins; export it again, or delete that "
            "lock file to go back to the older ones"
        )
    before = _carried.set(held)
    try:
        yield
    finally:
        _carried.reset(before)
    with lockfile.editing() as lock:
        lock.debian |= {**held, **later}


def warning(now: datetime) -> str:
    """Empty unless the lock file has gone too long without an update."""
    oldest = min((found.resolved for found in lockfile.package_sets().values()), default=now)
    if now - oldest <= OLD:
        return ""
    return (
        f"Debian's packages were pinned {(now - oldest).days} days ago, and may lack security updates; "
        "run `monok8s update`, and then `pulumi up`"
    )
