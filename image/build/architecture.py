"""Fails a build whose root holds a program that the board cannot run."""

import itertools
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import archives
import oci

# Processors that run Linux, by ELF's number. Any other file, such as BPF, is data to the host.
_MACHINES = {3: "i386", 8: "mips", 20: "ppc", 21: "ppc64", 22: "s390x", 40: "arm", 62: "amd64", 183: "arm64"}
_MACHINES |= {243: "riscv", 258: "loong64"}
_EXECUTABLE, _SHARED = 2, 3
_HEADER = 20
# Only the start of a layer is checked, since a compressed one cannot be searched quickly.
_LAYER_BYTES = 32 << 20
_LAYER_PROGRAMS = 16
_SHOWN = 20


def _machine(path: str, stream: IO[bytes]) -> str | None:
    header = stream.read(_HEADER)
    if len(header) < _HEADER or not header.startswith(b"\x7fELF") or "/lib/firmware/" in path:
        return None
    kind, machine = (int.from_bytes(header[at : at + 2], "big" if header[5] == 2 else "little") for at in (16, 18))
    return _MACHINES.get(machine) if kind in (_EXECUTABLE, _SHARED) or path.endswith(".ko") else None


def _programs(files: archives.Files) -> Iterator[tuple[str, str]]:
    return ((path, machine) for path, stream in files if (machine := _machine(path, stream)))


def _foreign_in_image(archive: Path, architecture: str) -> Iterator[tuple[str, str]]:
    with tarfile.open(archive) as tar:
        config = archives.config(tar)
        if config["architecture"] != architecture:
            yield "its configuration", config["architecture"]
        settings = config.get("config") or {}
        started = PurePosixPath((settings.get("Entrypoint") or settings.get("Cmd") or [""])[0]).name
        for layer in archives.layers(tar, _LAYER_BYTES):
            programs = dict(itertools.islice(_programs(layer), _LAYER_PROGRAMS))
            # Someone else's image may carry helpers for other machines beside its own programs.
            has_own = architecture in programs.values()
            for path, machine in programs.items():
                if machine != architecture and (not has_own or PurePosixPath(path).name == started):
                    yield path, machine


def require(root: Path, architecture: str) -> None:
    programs = _programs(archives.tree_files(root))
    foreign = [f"{path} ({machine})" for path, machine in programs if machine != architecture]
    for archive in (root / oci.FOLDER).glob("*.tar"):
        inside = _foreign_in_image(archive, architecture)
        foreign += [f"/{archive.relative_to(root)}: {path} ({machine})" for path, machine in inside]
    if foreign:
        lines = sorted(foreign)[:_SHOWN] + [f"and {len(foreign) - _SHOWN} more"] * (len(foreign) > _SHOWN)
        sys.exit(
            f"error: the board is {architecture} and cannot run these; replace them in image.overlay, image.preload "
            "or image.mirror:\n  " + "\n  ".join(lines)
        )
