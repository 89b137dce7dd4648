"""monok8s.lock.json: the digest of every downloaded file, image and Go module, from its first use on."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from monok8s.base import documents, files, schema
from monok8s.base.errors import Failure
from monok8s_pulumi.build.fetch import downloads
from monok8s_pulumi.workstation import cache

# In the working directory, which for the program and its steps is the project's directory.
FILE = Path("monok8s.lock.json")
FORMAT = 1
_RESTORE = "restore it from version control, or delete it to trust the next downloads"

_Entries = dict[str, dict[str, Annotated[str, msgspec.Meta(pattern=downloads.DIGEST)]]]


class _Header(msgspec.Struct):
    format: int


class _Lock(_Header):
    upstream: _Entries


def _read() -> _Entries:
    try:
        content = files.head(FILE, downloads.MAX_DOCUMENT)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise Failure(f"{FILE} cannot be read ({error.strerror}); correct its permissions") from None
    try:
        if len(content) > downloads.MAX_DOCUMENT:
            raise Failure(f"it is larger than {downloads.MAX_DOCUMENT >> 20} MiB")
        document = documents.from_json(content, "it")
        found = schema.Reader(closed=False).checked(document, _Header, "it")["format"]
        if found == FORMAT:
            return schema.read(document, _Lock, "it", closed=True).upstream
    except Failure as error:
        raise Failure(f"{FILE} is damaged ({error}); {_RESTORE}") from None
    raise Failure(f"{FILE} has format {found}, and this monok8s reads format {FORMAT}; update monok8s")


def entry(key: str) -> dict[str, str]:
    """By file or image name. Empty before the first use."""
    return _read().get(key, {})


def require(key: str, locked: Mapping[str, str], name: str, digest: str) -> None:
    if locked.get(name, digest) != digest:
        raise Failure(
            f"{name} of {key} is now {digest}, but {FILE} has {locked[name]}. A published file never changes, so "
            f'check image.mirror and any proxy. If you trust the new one, remove "{key}" from {FILE} and change '
            "image.revision"
        )


def record(key: str, digests: Mapping[str, str]) -> None:
    with files.locked(cache.lock(FILE.name)):
        entries = _read()
        for name, digest in digests.items():
            require(key, entries.get(key, {}), name, digest)
        if entries.get(key) != digests:
            document = {"format": FORMAT, "upstream": entries | {key: dict(digests)}}
            try:
                files.write(FILE.resolve(), json.dumps(document, indent=2, sort_keys=True) + "\n")
            except OSError as error:
                raise Failure(f"{FILE} cannot be written ({error.strerror}); make its directory writable") from None
