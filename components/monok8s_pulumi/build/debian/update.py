"""Raises every pin of the lock file to what Debian's archive has now."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from monok8s.base.errors import Failure
from monok8s_pulumi.build.debian import pins, resolving
from monok8s_pulumi.build.fetch import lockfile

log = logging.getLogger(__name__)
# Debian's main archive has no such directory.
_SECURITY_POOL = "/pool/updates/"


class Change(NamedTuple):
    package: str
    # Empty for a package that comes, or one that goes.
    before: str
    after: str
    is_security: bool


def _changes(before: pins.Packages, after: pins.Packages) -> Iterator[Change]:
    for name in {*before, *after}:
        old, new = before.get(name), after.get(name)
        if (old and old.digest) != (new and new.digest):
            is_security = new is not None and _SECURITY_POOL in new.url
            yield Change(name, old.version if old else "", new.version if new else "", is_security)


def _installed(key: str, sets: dict[str, lockfile.PackageSet]) -> pins.Packages:
    """An added set lies over its system, so a package that moves between the two has not come or gone."""
    below = sets.get(resolving.below(key))
    return (below.packages if below else {}) | (sets[key].packages if key in sets else {})


def run(*, write: bool) -> list[Change]:
    if not (before := lockfile.package_sets()):
        raise Failure(f"{lockfile.shown()} pins none of Debian's packages yet; `pulumi preview` pins the newest")
    after = {}
    for key, found in list(resolving.current({*before, *map(resolving.below, before)}, {})):
        if isinstance(found, Failure):
            # It may be a list that no stack has any longer, and must not hold back the updates of the others.
            log.warning("%s is no longer pinned. If a stack still has that list: %s", key, found)
        else:
            after[key] = found
    if write:
        with lockfile.editing() as lock:
            lock.debian = {key: found for key, found in lock.debian.items() if key not in before} | after
    return sorted({change for key in after for change in _changes(_installed(key, before), _installed(key, after))})
