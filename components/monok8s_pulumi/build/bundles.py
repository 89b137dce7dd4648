"""Releases as files. One is taken from the cache, else from a depot, else from the Dockerfile."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from monok8s.base import documents, files, http, streams
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.model import names
from monok8s.release import signatures
from monok8s.release.images import checked
from monok8s.release.rules.manifest import Attachment, Manifest, parse_catalog
from monok8s_pulumi.build import builder, docker, emulation, images, kernel
from monok8s_pulumi.build.recipe import Build, Recipe, kernel_of
from monok8s_pulumi.workstation import cache, sources, stackcertificate
from monok8s_pulumi.workstation.boards import BoardFolder
from monok8s_pulumi.workstation.keys import StackKeys, in_memory

log = logging.getLogger(__name__)


def held_files(manifest: Manifest, folder: Path) -> list[Attachment]:
    """The images, and then the SBOM unless the bundle has come without it."""
    return [*manifest.files, *([manifest.sbom] if manifest.sbom and (folder / manifest.sbom.file).exists() else [])]


class Bundle(NamedTuple):
    folder: Path
    manifest: Manifest
    signed: bytes
    signature: bytes

    def content(self, file: Attachment) -> Iterator[bytes]:
        with (self.folder / file.file).open("rb") as stream:
            yield from streams.take(stream, file.file_size)

    def attached(self, file: Attachment) -> bytes:
        return b"".join(self.content(file)) if file in held_files(self.manifest, self.folder) else b""

    def images(self) -> Iterator[bytes]:
        """The SBOM comes last, where an installer or an earlier release's depot has stopped reading."""
        for file in held_files(self.manifest, self.folder):
            yield from self.content(file)


def depot_url(address: str) -> str:
    return f"http://{address}:{names.DEPOT_PORT}"


def ensure_image(build: Build) -> None:
    """Pulumi does not notice an image that the engine has lost, or that another workstation built."""
    if docker.inspect("image", build.tag):
        return
    if not images.load(build.tag):
        _build(build)


def _build(build: Build) -> None:
    log.info("building %s", build.tag)
    builder.ensure()
    for needed in build.needs:
        ensure_image(needed)
    arguments = [f"--build-arg={name}={value}" for name, value in build.arguments.items()]
    options = (f"--target={build.target}", f"--tag={build.tag}", f"--platform={build.platform}", "--network=host")
    docker.build(*options, *arguments, f"--file={sources.ROOT / build.dockerfile}", sources.ROOT)


def ensure_kernel(folder: BoardFolder) -> None:
    if folder.board.kernel:
        # The kernel needs none, but what follows it does, and it takes long.
        emulation.require(folder.board.architecture)
        kernel.ensure_inputs(folder)
        ensure_image(kernel_of(folder))


def _from_depot(address: str, recipe: Recipe, board: str, keys: StackKeys, folder: Path) -> bool:
    base = depot_url(address)
    try:
        url = f"{base}/{parse_catalog(http.fetch(f'{base}/{names.CATALOG}')).entry(recipe.release, board).url}"
        signed = http.fetch(f"{url}/{names.MANIFEST}")
        manifest = signatures.verified(signed, http.fetch(f"{url}/{names.SIGNATURE}"), keys.release.public)
        manifest.require(recipe.id, recipe.folder(board).board)
        log.info("fetching %s from the depot at %s", recipe.id, address)
        for image in manifest.files:
            chunks = http.download(f"{url}/{image.file}", image.file_size)
            files.write_chunks(folder / image.file, checked(image, chunks))
    except Failure:
        shutil.rmtree(folder, ignore_errors=True)
        return False
    if sbom := manifest.sbom:
        try:
            content = b"".join(http.download(f"{url}/{sbom.file}", sbom.file_size))
            files.write(folder / sbom.file, sbom.checked(content))
        except Failure as failure:
            # No reason to build: nodes may already run this bundle, and a later build could differ from it.
            log.warning("%s comes without its SBOM (%s); a node that runs it has a copy", recipe.id, failure)
    files.write(folder / names.MANIFEST, signed)
    return True


def _from_docker(recipe: Recipe, board: str, folder: Path) -> None:
    tag = recipe.root_tag(board)
    if not docker.inspect("image", tag):
        recipe.ensure_additions(board)
        ensure_kernel(recipe.folder(board))
        ensure_image(recipe.root(board))
    try:
        recipe.require_current()
    except Failure:
        # The build may have seen the change, and would pass for this release once the change is taken back.
        docker.call("rmi", tag)
        raise
    container = docker.call("create", "--network=none", tag, "never-run")
    try:
        docker.call("cp", f"{container}:/bundle", folder)
    finally:
        docker.call("rm", container)
    run("sync", "--file-system", folder)


def built(recipe: Recipe, board: str, fetch: Callable[[Path], bool] = lambda _: False) -> Path:
    """The bundle's folder in the cache, with no signature. `fetch` may fill a folder, and so spare the build."""

    def fill(folder: Path) -> None:
        if not fetch(folder):
            _from_docker(recipe, board, folder)

    return cache.made(cache.release(recipe.id, board), fill)


def ensure(recipe: Recipe, board: str, keys: StackKeys, depots: Sequence[str] = ()) -> Bundle:
    """The cache is shared between stacks, so the signature is made anew each time and not kept."""

    def fetch(into: Path) -> bool:
        with http.presenting(stackcertificate.context(keys)):
            return any(_from_depot(depot, recipe, board, keys, into) for depot in depots)

    folder = built(recipe, board, fetch)
    signed = (folder / names.MANIFEST).read_bytes()
    manifest = documents.decode(signed, Manifest, str(folder / names.MANIFEST))
    for image in held_files(manifest, folder):
        # Before a flash begins, since the installer only finds out once the disk's old content is gone.
        with (folder / image.file).open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != image.file_sha256:
                raise Failure(f"the cached {image.file} is damaged; delete {folder} and run `pulumi up` again")
    return Bundle(folder, manifest, signed, sign(signed, keys))


def sign(manifest: bytes, keys: StackKeys) -> bytes:
    with in_memory(keys.release.private) as key:
        return run(
            "ssh-keygen", "-q", "-Y", "sign", "-f", key, "-n", names.SIGNATURE_NAMESPACE, stdin=manifest
        ).encode()
