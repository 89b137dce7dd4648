"""Writes a release and its parts as plain files, for use with no stack."""

import hashlib
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import zstandard

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.release.rules.manifest import Manifest, SlotImage
from monok8s_pulumi.build import aptproxy, bundles, docker
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.build.recipe import Build, Recipe, kernel_of, tools_of
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.workstation.boards import BoardDirectory


def _copy_out(build: Build, paths: list[str], directory: Path) -> None:
    bundles.ensure_image(build)
    docker.copy_out(build.tag, paths, directory)


def unpack(bundle: Path, image: SlotImage, file: Path) -> None:
    # A damaged file fails the checksum below.
    with suppress(zstandard.ZstdError), (bundle / image.file).open("rb") as packed, file.open("wb") as plain:
        zstandard.ZstdDecompressor().copy_stream(packed, plain)
    if hashlib.sha256(file.read_bytes()).hexdigest() != image.sha256:
        raise Failure(f"the cached {image.file} is damaged; delete {bundle} and run this again")


def write_tools(loader: loaders.Tools, directory: BoardDirectory, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    build = tools_of(Source.read(), loader, directory.board.architecture)
    _copy_out(build, [f"/{name}" for name in loader.PROGRAMS], out)


def _write_boot_files(directory: BoardDirectory, bundle: Path, out: Path) -> None:
    manifest = documents.decode((bundle / names.MANIFEST).read_bytes(), Manifest, str(bundle / names.MANIFEST))
    loader = loaders.of(directory.board)
    unpack(bundle, manifest.kernel, out / loader.SLOT_IMAGE)
    if directory.board.kernel:
        bundles.ensure_kernel(directory)
        _copy_out(kernel_of(directory), ["/kernel"], out)
        for tools in loaders.WITH_TOOLS:
            write_tools(tools, directory, out / tools.TOOLS)
    if loader.media(directory.board):
        medium.write(directory, None, "usb", out)
        medium.write(directory, None, "tftp", out)
    for file in out.glob("installer.*"):
        file.chmod(0o644)


def write(recipe: Recipe, board: str, out: Path) -> list[str]:
    """Builds into `out` and returns the names written. Earlier files are replaced only once all new ones are built."""
    directory = recipe.folder(board)
    aptproxy.use(recipe.image.apt_proxy)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        new = Path(scratch)
        bundle = bundles.built(recipe, board)
        shutil.copytree(bundle, new / "bundle")
        if directory.board.has_bootloader:
            _write_boot_files(directory, bundle, new)
        made = sorted(path.name for path in new.iterdir())
        for name in made:
            if (out / name).is_dir():
                shutil.rmtree(out / name)
            (new / name).replace(out / name)
    return made
