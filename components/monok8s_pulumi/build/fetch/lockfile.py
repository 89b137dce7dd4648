"""monok8s.lock.json: the digest of every downloaded file, image, Go module and package, from its first use on."""

import copy
import functools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from monok8s.base import documents, files, schema
from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s_pulumi.build.fetch import downloads
from monok8s_pulumi.workstation import cache, sources

NAME = "monok8s.lock.json"
VARIABLE = "MONOK8S_LOCK"
FORMAT = 1
_RESTORE = "restore it from version control, or delete it to trust the next downloads"

_Digest = Annotated[str, Meta(pattern=downloads.DIGEST)]
# As build/debian/resolving.py makes them.
SetKey = Annotated[
    str, Meta(pattern=r"\A(linux|(system|kernel)/(amd64|arm64)|(source|(added|kernel)/(amd64|arm64))/[a-z0-9][!-~]*)\Z")
]


class Package(Record, frozen=True, kw_only=True):
    version: Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[!-~]+\Z")]
    digest: _Digest


class PackageSet(Record, frozen=True, kw_only=True):
    resolved: Annotated[datetime, Meta(tz=True)]
    wanted: tuple[str, ...]
    packages: dict[Annotated[str, Meta(pattern=r"\A[a-z0-9][a-z0-9+.-]+\Z")], Package]


class _Header(msgspec.Struct):
    format: int


class Lock(_Header):
    upstream: dict[str, dict[str, _Digest]]
    debian: dict[SetKey, PackageSet] = {}


def file() -> Path:
    """In the project's directory. With no project, that is the checkout, or else the working directory."""
    if given := os.environ.get(VARIABLE):
        return Path(given)
    above = (Path.cwd(), *Path.cwd().parents)
    projects = (each for each in above if (each / NAME).exists() or (each / "Pulumi.yaml").exists())
    return next(projects, sources.WORK) / NAME


def shown() -> str:
    return NAME if (path := file().absolute()) == Path.cwd() / NAME else str(path)


# A program reads the file for each of its builds.
@functools.lru_cache(maxsize=1)
def _parsed(content: bytes) -> Lock:
    try:
        if len(content) > downloads.MAX_DOCUMENT:
            raise Failure(f"it is larger than {downloads.MAX_DOCUMENT >> 20} MiB")
        document = documents.from_json(content, "it")
        found = schema.Reader(closed=False).checked(document, _Header, "it")["format"]
        if found == FORMAT:
            return schema.read(document, Lock, "it", closed=True)
    except Failure as error:
        raise Failure(f"{shown()} is damaged ({error}); {_RESTORE}") from None
    raise Failure(f"{shown()} has format {found}, and this monok8s reads format {FORMAT}; update monok8s")


def _read() -> Lock:
    try:
        return _parsed(files.head(file(), downloads.MAX_DOCUMENT))
    except FileNotFoundError:
        return Lock(FORMAT, {})
    except OSError as error:
        raise Failure(f"{shown()} cannot be read ({error.strerror}); correct its permissions") from None


@contextmanager
def editing() -> Iterator[Lock]:
    """Writes the file only if the block changes something and raises nothing."""
    with files.locked(cache.lock(NAME)):
        before = _read()
        yield (lock := copy.deepcopy(before))
        if lock != before:
            try:
                files.write(file().resolve(), json.dumps(msgspec.to_builtins(lock), indent=2, sort_keys=True) + "\n")
            except OSError as error:
                raise Failure(f"{shown()} cannot be written ({error.strerror}); make its directory writable") from None


def package_sets() -> dict[str, PackageSet]:
    return dict(_read().debian)


def entry(key: str) -> dict[str, str]:
    """By file or image name. Empty before the first use."""
    return dict(_read().upstream.get(key, {}))


def require(key: str, locked: Mapping[str, str], name: str, digest: str) -> None:
    if locked.get(name, digest) != digest:
        raise Failure(
            f"{name} of {key} is now {digest}, but {shown()} has {locked[name]}. A published file never changes, so "
            f'check image.mirror and any proxy. If you trust the new one, remove "{key}" from {shown()} and change '
            "image.revision"
        )


def record(key: str, digests: Mapping[str, str]) -> None:
    with editing() as lock:
        for name, digest in digests.items():
            require(key, lock.upstream.get(key, {}), name, digest)
        lock.upstream[key] = dict(digests)
