"""The files that start a board's installer."""

import io
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Literal, get_args

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build import bundles, recipe
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.media import blanks
from monok8s_pulumi.workstation import cache
from monok8s_pulumi.workstation.boards import BoardFolder

Kind = Literal["usb", "tftp", "recovery"]


def write(folder: BoardFolder, seed: Seed | None, kind: Kind, out: Path) -> None:
    """Into the folder `out`, for the owner alone: installer.img, installer.itb, or table.img and boot.img.gz."""
    loader = loaders.of(folder.board)
    if seed and (blank := cache.of_build(tag(folder), folder.board.name)).exists():
        blanks.fill(blank, documents.encode(seed), kind, out, loader)
    else:
        _make(folder, documents.encode(seed) if seed else b"", kind, out)


def tag(folder: BoardFolder) -> str:
    return recipe.part("medium", folder).tag


def write_blanks(folder: BoardFolder, out: Path) -> None:
    """The files of every kind, with room for a seed."""
    for kind in get_args(Kind):
        _make(folder, blanks.FILLER, kind, out)
    # Here, where something can still be done about one that takes no seed.
    with tempfile.TemporaryDirectory() as scratch:
        for kind in get_args(Kind):
            blanks.fill(out, b"{}", kind, Path(scratch), loaders.of(folder.board))


def _make(folder: BoardFolder, seed: bytes, kind: Kind, out: Path) -> None:
    build = recipe.part("medium", folder)
    bundles.ensure_kernel(folder)
    bundles.ensure_image(build)
    # The seed stays in memory: the engine keeps no log of the output, and the scratch folder is no layer.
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
