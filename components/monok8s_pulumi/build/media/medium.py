"""Builds the files that start a board's installer."""

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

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


def require_kind(directory: BoardDirectory, kind: Kind) -> None:
    if kind not in (has := loaders.of(directory.board).media(directory.board)):
        other = has[0] if has else "disk"
        raise Failure(f"the board {directory.board.name} has no such medium; use `monok8s media {other}`")


def write(directory: BoardDirectory, seed: Seed | None, kind: Kind, out: Path) -> None:
    """Writes a stick's image, the installer, or table.img and boot.img.gz into `out`, for the owner alone."""
    loader = loaders.of(directory.board)
    require_kind(directory, kind)
    if seed and (blank := cache.of_build(tag(directory), directory.board.name)).exists():
        blanks.fill(blank, documents.encode(seed), kind, out, loader)
    else:
        make(directory, [documents.encode(seed)] if seed else [], kind, out)


def tag(directory: BoardDirectory) -> str:
    return recipe.part("medium", directory).tag


def write_blanks(directory: BoardDirectory, out: Path) -> None:
    """Writes the files of every kind, with room for a seed."""
    loader = loaders.of(directory.board)
    for kind in loader.media(directory.board):
        make(directory, [blanks.FILLER], kind, out)
    # Checks now that each takes a seed, since the offline workstation could not rebuild it.
    with tempfile.TemporaryDirectory() as scratch:
        for kind in loader.media(directory.board):
            blanks.fill(out, b"{}", kind, Path(scratch), loader)


def make(directory: BoardDirectory, given: Iterable[bytes], kind: str, out: Path) -> None:
    """Runs image/build/medium.py. It has read all that it is given before it writes."""
    build = recipe.part("medium", directory)
    bundles.ensure_kernel(directory)
    bundles.ensure_image(build)
    # The secrets stay in memory: the engine keeps no log of the output, and /tmp is not on disk.
    command = ["docker", "run", "--rm", "--interactive", "--network=none", "--log-driver=none", "--tmpfs=/tmp"]
    command += [build.tag, build.arguments["BOARD"], kind]
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile() as said, tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=said) as maker:
            assert maker.stdin and maker.stdout
            # Its own message says why it has ended early.
            with suppress(BrokenPipeError), maker.stdin:
                maker.stdin.writelines(given)
            with suppress(tarfile.ReadError), tarfile.open(fileobj=maker.stdout, mode="r|") as tar:
                tar.extractall(scratch, filter="data")
            maker.stdout.read()
        if maker.returncode:
            said.seek(0)
            raise Failure(f"the medium cannot be made: {said.read().decode(errors='replace').strip()[-2000:]}")
        for file in Path(scratch).iterdir():
            file.chmod(0o600)
            file.replace(out / file.name)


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
