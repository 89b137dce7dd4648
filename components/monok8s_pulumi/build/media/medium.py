"""Builds the files that start a board's installer."""

import io
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build import bundles, recipe
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.media import blanks
from monok8s_pulumi.workstation import cache
from monok8s_pulumi.workstation.boards import BoardDirectory

Kind = Literal["usb", "tftp", "recovery"]


def write(directory: BoardDirectory, seed: Seed | None, kind: Kind, out: Path) -> None:
    """Writes installer.img, installer.itb, or table.img and boot.img.gz into `out`, readable by the owner only."""
    loader = loaders.of(directory.board)
    if seed and (blank := cache.of_build(tag(directory), directory.board.name)).exists():
        blanks.fill(blank, documents.encode(seed), kind, out, loader)
    else:
        _make(directory, documents.encode(seed) if seed else b"", kind, out)


def tag(directory: BoardDirectory) -> str:
    return recipe.part("medium", directory).tag


def write_blanks(directory: BoardDirectory, out: Path) -> None:
    """Writes the files of every kind, with room for a seed."""
    for kind in get_args(Kind):
        _make(directory, blanks.FILLER, kind, out)
    # Checks now that each takes a seed, since the offline workstation could not rebuild it.
    with tempfile.TemporaryDirectory() as scratch:
        for kind in get_args(Kind):
            blanks.fill(out, b"{}", kind, Path(scratch), loaders.of(directory.board))


def _make(directory: BoardDirectory, seed: bytes, kind: Kind, out: Path) -> None:
    build = recipe.part("medium", directory)
    bundles.ensure_kernel(directory)
    bundles.ensure_image(build)
    # The seed stays in memory: the engine keeps no log of the output, and /tmp is not on disk.
    command = ["docker", "run", "--rm", "--interactive", "--network=none", "--log-driver=none", "--tmpfs=/tmp"]
    command += [build.tag, build.arguments["BOARD"], kind]
    result = subprocess.run(command, input=seed, capture_output=True, check=False)
    if result.returncode:
        raise Failure(f"the medium cannot be made: {result.stderr.decode(errors='replace').strip()[-2000:]}")
    with tarfile.open(fileobj=io.BytesIO(result.stdout)) as tar:
        for member in tar:
            content = tar.extractfile(member)
            assert content
            files.write_chunks(out / member.name, [content.read()], 0o600)


@contextmanager
def built(directory: BoardDirectory, seed: Seed, kind: Kind) -> Iterator[Path]:
    """Yields a temporary directory with the medium's files."""
    with tempfile.TemporaryDirectory() as scratch:
        write(directory, seed, kind, Path(scratch))
        yield Path(scratch)


def require_writable(directory: Path, *names: str) -> None:
    if not directory.is_dir():
        raise Failure(f"there is no directory {directory}; make it, or name another")
    if not os.access(directory, os.W_OK | os.X_OK):
        raise Failure(f"you may not write in {directory}; fix its permissions, or name another")
    for file in (directory / name for name in names):
        if file.exists() and not file.is_file():
            raise Failure(f"{file} is not an ordinary file; name another place")


def publish(source: Path, file: Path, mode: int) -> None:
    with source.open("rb") as stream:
        files.write_chunks(file, iter(lambda: stream.read(MIB), b""), mode)
