"""Passes files from outside Docker's context, such as the overlay and preloaded images, to the build as local images.

Each holds its files under /additions and is named after its input, so one that exists is never built again.
"""

import hashlib
import io
import json
import os
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from monok8s.addons import registry as addons
from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s_pulumi.build import docker
from monok8s_pulumi.build.fetch import pinned, preload
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.config.checks import overlay

_TRANSFER_TIME = 3600


def overlay_digest(entries: Sequence[overlay.Entry]) -> str:
    total = hashlib.sha256()
    for entry in entries:
        total.update(os.fsencode(f"{entry.path}\0{entry.kind}\0") + hashlib.sha256(entry.content).digest())
    return total.hexdigest()


def overlay_tag(digest: str) -> str:
    return f"{docker.LOCAL}/overlay:{digest[:32]}"


def preload_tag(image: ImageConfig, architecture: str) -> str:
    digest = hashlib.sha256(documents.encode([image.preload, image.revision])).hexdigest()
    return f"{docker.LOCAL}/preload:{digest[:32]}-{architecture}"


def write_overlay(entries: Sequence[overlay.Entry], archive: Path) -> None:
    with tarfile.open(archive, "w") as tar:
        for entry in entries:
            member = tarfile.TarInfo(entry.path)
            member.mode = 0o644 if entry.kind == "file" else 0o755
            if entry.kind == "folder":
                member.type = tarfile.DIRTYPE
            elif entry.kind == "link":
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(entry.content)
            else:
                member.size = len(entry.content)
            tar.addfile(member, io.BytesIO(entry.content))


def _normalized(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Resets owner and mode, since the user's umask must not reach a release or the build's cache."""
    return member.replace(uid=0, gid=0, mode=0o755 if member.mode & 0o100 else 0o644, deep=False)


@contextmanager
def imported_as(tag: str, labels: Mapping[str, str] = {}) -> Iterator[Path]:
    """Yields an empty directory, whose content then becomes the image `tag`."""
    with tempfile.TemporaryDirectory() as scratch:
        directory, archive = Path(scratch, "additions"), Path(scratch, "image.tar")
        directory.mkdir()
        yield directory
        with tarfile.open(archive, "w") as tar:
            tar.add(directory, directory.name, filter=_normalized)
        changes = [f"--change=LABEL {name}={value}" for name, value in labels.items()]
        docker.call("import", *changes, archive, tag, timeout=_TRANSFER_TIME)


def ensure_overlay(directory: str, tag: str) -> None:
    if docker.inspect("image", tag):
        return
    entries = overlay.read(directory)
    if overlay_tag(overlay_digest(entries)) != tag:
        raise Failure("image.overlay has changed since the release was planned; run `pulumi up` again")
    with imported_as(tag) as additions:
        write_overlay(entries, additions / "overlay.tar")


def ensure_preload(image: ImageConfig, architecture: str) -> None:
    tag = preload_tag(image, architecture)
    if docker.inspect("image", tag):
        return
    with imported_as(tag) as additions:
        saved = {name: f"{index}.tar" for index, name in enumerate(image.preload)}
        for name, file in saved.items():
            if addon := addons.pinning(name):
                pinned.save(addon, name, architecture, image.mirror, additions / file)
            else:
                preload.save(name, architecture, additions / file)
        (additions / "saved.json").write_text(json.dumps(saved))
