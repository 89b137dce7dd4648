"""Brings what is not in Docker's context, such as the overlay and the preloaded images, to the build as local images.

Each holds files under /additions and is named after its input, so one that exists is never made again.
"""

import hashlib
import io
import json
import logging
import os
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from monok8s.host.process import CommandFailure
from monok8s.model import cilium, documents
from monok8s.model.errors import Failure
from monok8s_pulumi.config import ImageConfig, overlay
from monok8s_pulumi.workstation import docker, pinned

log = logging.getLogger(__name__)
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


def _impersonal(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """The user's umask must not reach a release, or the build's cache."""
    return member.replace(uid=0, gid=0, mode=0o755 if member.mode & 0o100 else 0o644, deep=False)


@contextmanager
def imported_as(tag: str, labels: Mapping[str, str] = {}) -> Iterator[Path]:
    """What is put in the folder becomes the image."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, archive = Path(scratch, "additions"), Path(scratch, "image.tar")
        folder.mkdir()
        yield folder
        with tarfile.open(archive, "w") as tar:
            tar.add(folder, folder.name, filter=_impersonal)
        changes = [f"--change=LABEL {name}={value}" for name, value in labels.items()]
        docker.call("import", *changes, archive, tag, timeout=_TRANSFER_TIME)


def ensure_overlay(folder: str, tag: str) -> None:
    if docker.inspect("image", tag):
        return
    entries = overlay.read(folder)
    if overlay_tag(overlay_digest(entries)) != tag:
        raise Failure("image.overlay has changed since the release was planned; run `pulumi up` again")
    with imported_as(tag) as additions:
        write_overlay(entries, additions / "overlay.tar")


def _fetch(name: str, architecture: str) -> None:
    platform = f"linux/{architecture}"
    if not docker.inspect("image", name):
        log.info("pulling %s", name)
        try:
            docker.call("pull", "--quiet", f"--platform={platform}", name, timeout=_TRANSFER_TIME)
        except CommandFailure as failure:
            raise Failure(
                f"image.preload: {name} is not in the Docker engine and cannot be pulled ({failure.output}); "
                "correct the name, or build or load the image first"
            ) from None
    found = docker.inspect("image", name) or {}
    if (actual := f"{found.get('Os')}/{found.get('Architecture')}") != platform:
        raise Failure(
            f"image.preload: {name} is for {actual}, and the board needs {platform}; "
            f"build or pull it with --platform={platform}"
        )


def ensure_preload(image: ImageConfig, architecture: str) -> None:
    tag = preload_tag(image, architecture)
    if docker.inspect("image", tag):
        return
    for name in image.preload:
        if name not in cilium.PINS:
            _fetch(name, architecture)
    with imported_as(tag) as additions:
        saved = {name: f"{index}.tar" for index, name in enumerate(image.preload)}
        for name, file in saved.items():
            if name in cilium.PINS:
                pinned.save(name, architecture, image.mirror, additions / file)
            else:
                docker.call("save", f"--output={additions / file}", name, timeout=_TRANSFER_TIME)
        (additions / "saved.json").write_text(json.dumps(saved))
