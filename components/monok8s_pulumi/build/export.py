"""A release and its parts as plain files, for use with no stack."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
from monok8s_pulumi.workstation.boards import BoardFolder


@contextmanager
def _container(image: str, *command: str) -> Iterator[str]:
    container = docker.call("create", "--network=none", image, *command)
    try:
        yield container
    finally:
        docker.call("rm", "--force", container)


def _copy_out(build: Build, paths: list[str], folder: Path) -> None:
    bundles.ensure_image(build)
    with _container(build.tag, "never-run") as container:
        for path in paths:
            docker.call("cp", f"{container}:{path}", folder)


def unpack(bundle: Path, image: SlotImage, file: Path) -> None:
    # What is damaged fails the comparison.
    with suppress(zstandard.ZstdError), (bundle / image.file).open("rb") as packed, file.open("wb") as plain:
        zstandard.ZstdDecompressor().copy_stream(packed, plain)
    if hashlib.sha256(file.read_bytes()).hexdigest() != image.sha256:
        raise Failure(f"the cached {image.file} is damaged; delete {bundle} and run this again")


def write_tools(loader: loaders.BootBuild, folder: BoardFolder, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    _copy_out(tools_of(loader, folder.board.architecture), [f"/{name}" for name in loader.PROGRAMS], out)


def _write_boot_files(folder: BoardFolder, bundle: Path, out: Path) -> None:
    manifest = documents.decode((bundle / names.MANIFEST).read_bytes(), Manifest, str(bundle / names.MANIFEST))
    loader = loaders.of(folder.board)
    unpack(bundle, manifest.kernel, out / loader.SLOT_IMAGE)
    bundles.ensure_kernel(folder)
    _copy_out(kernel_of(folder), ["/kernel"], out)
    write_tools(loader, folder, out / loader.TOOLS)
    medium.write(folder, None, "usb", out)
    medium.write(folder, None, "tftp", out)
    for file in out.glob("installer.*"):
        file.chmod(0o644)


def write(recipe: Recipe, board: str, out: Path) -> list[str]:
    """Returns the names that it made in `out`. An earlier release's stay until all of this one's are built."""
    folder = recipe.folder(board)
    aptproxy.use(recipe.image.apt_proxy)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        new = Path(scratch)
        bundle = bundles.built(recipe, board)
        shutil.copytree(bundle, new / "bundle")
        if folder.board.has_bootloader:
            _write_boot_files(folder, bundle, new)
        made = sorted(path.name for path in new.iterdir())
        for name in made:
            if (out / name).is_dir():
                shutil.rmtree(out / name)
            (new / name).replace(out / name)
    return made
