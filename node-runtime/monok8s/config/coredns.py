"""Finds the CoreDNS program that LocalDNS runs, and copies it to where it can be started without the runtime."""

import hashlib
import json
import os
import posixpath
import re
import struct
import tarfile
from pathlib import Path
from typing import IO, Any

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.config.rules import localdns
from monok8s.config.rules.localdns import LocalDNS
from monok8s.model.release import ReleaseInfo
from monok8s.model.versions import Version

SLOT = Path("/")
# A file capability, revision 2 and effective, of CAP_NET_BIND_SERVICE alone.
_MAY_BIND = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)


def _checksum(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().encode()


def _is_intact(target: Path) -> bool:
    try:
        return target.with_suffix(".sha256").read_bytes() == _checksum(target)
    except OSError:
        return False


def _copy(stream: IO[bytes], target: Path) -> None:
    files.write_chunks(target, iter(lambda: stream.read(1 << 20), b""), 0o755)
    files.write(target.with_suffix(".sha256"), _checksum(target))


def _unpack(archive: Path, target: Path) -> None:
    """Extracts the entry point of an OCI archive's image."""
    with tarfile.open(archive) as image:

        def blob(descriptor: dict[str, Any]) -> IO[bytes] | None:
            return image.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))

        def decoded(stream: IO[bytes] | None) -> Any:
            assert stream
            return json.load(stream)

        manifest = decoded(blob(decoded(image.extractfile("index.json"))["manifests"][0]))
        start = decoded(blob(manifest["config"])).get("config", {}).get("Entrypoint") or ["/coredns"]
        wanted = posixpath.normpath(start[0].lstrip("/"))
        for descriptor in reversed(manifest["layers"]):
            with tarfile.open(fileobj=blob(descriptor), mode="r|*") as layer:
                for member in layer:
                    if member.isfile() and posixpath.normpath(member.name.lstrip("/")) == wanted:
                        content = layer.extractfile(member)
                        assert content
                        _copy(content, target)
                        return
    raise KeyError(f"it holds no /{wanted}")


def fetch(settings: LocalDNS, release: ReleaseInfo, directory: Path) -> Path:
    """Copies the program, unless the directory already has that very program."""
    if settings.source.startswith("/"):
        if not Path(settings.source).is_file():
            raise Failure(f"localDNS.source, {settings.source}, is no file on the node; bring it with image.overlay")
        with Path(settings.source).open("rb") as stream:
            target = directory / hashlib.file_digest(stream, "sha256").hexdigest()[:32] / "coredns"
            if not _is_intact(target):
                stream.seek(0)
                _copy(stream, target)
        return target
    image = localdns.image(settings, release)
    target = directory / image.content_name.rpartition(":")[2] / "coredns"
    try:
        if not _is_intact(target):
            _unpack(SLOT / image.archive, target)
    except (tarfile.TarError, KeyError) as error:
        raise Failure(f"CoreDNS cannot be taken from {image.name}: {error}; set another localDNS.source") from None
    return target


def examine(settings: LocalDNS, program: Path) -> Version:
    """Returns its version, if it is the one that was asked for and has the plugins that the Corefile needs."""
    named = settings.source or "the release's CoreDNS"
    try:
        said, listed = run(program, "-version", timeout=20), run(program, "-plugins", timeout=20)
    except (Failure, OSError) as error:
        raise Failure(f"{named} does not run here: {error}; set localDNS.source to a CoreDNS for this board") from None
    if not (match := re.match(r"CoreDNS-([0-9]+\.[0-9]+\.[0-9]+)", said)):
        raise Failure(f"{named} is not CoreDNS; correct localDNS.source")
    if settings.version not in ("", f"v{match[1]}"):
        raise Failure(f"{named} is v{match[1]} and not {settings.version}; correct localDNS.version")
    if lacking := localdns.plugins(settings) - {word.removeprefix("dns.") for word in listed.split()}:
        raise Failure(f"{named} lacks the plugins {', '.join(sorted(lacking))}; set localDNS.source to one with them")
    return Version.parse(match[1])


def let_bind(program: Path) -> None:
    """Lets the program take port 53 without being root."""
    if "security.capability" not in os.listxattr(program):
        os.setxattr(program, "security.capability", _MAY_BIND)
