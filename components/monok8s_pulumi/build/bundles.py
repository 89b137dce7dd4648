"""Provides release bundles: from the cache, else from a release repository, else by building them."""

import hashlib
import json
import logging
import shutil
import tempfile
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
from monok8s_pulumi.build import builder, docker, emulation, imagecache, kernel
from monok8s_pulumi.build.debian import images
from monok8s_pulumi.build.fetch import lockfile
from monok8s_pulumi.build.recipe import Build, Recipe, kernel_of
from monok8s_pulumi.workstation import cache, secureboot, sources, sshagent, stackcertificate
from monok8s_pulumi.workstation.boards import BoardDirectory
from monok8s_pulumi.workstation.keys import StackKeys

log = logging.getLogger(__name__)


def bundle_files(manifest: Manifest, directory: Path) -> list[Attachment]:
    """The files of a release bundle: its images, then its SBOM if it has one."""
    return [*manifest.files, *([manifest.sbom] if manifest.sbom and (directory / manifest.sbom.file).exists() else [])]


class Bundle(NamedTuple):
    """A release bundle in the cache, with its manifest signed for one stack."""

    folder: Path
    manifest: Manifest
    signed: bytes
    signature: bytes

    def content(self, file: Attachment) -> Iterator[bytes]:
        with (self.folder / file.file).open("rb") as stream:
            yield from streams.take(stream, file.file_size)

    def attached(self, file: Attachment) -> bytes:
        return b"".join(self.content(file)) if file in bundle_files(self.manifest, self.folder) else b""

    def images(self) -> Iterator[bytes]:
        """Streams every file. The SBOM comes last, since installers stop before it."""
        for file in bundle_files(self.manifest, self.folder):
            yield from self.content(file)


def repository_url(address: str) -> str:
    return f"http://{address}:{names.REPOSITORY_PORT}"


def ensure_image(build: Build) -> None:
    """Loads or builds the image if the Docker engine lacks it, which Pulumi does not notice by itself."""
    if docker.inspect("image", build.tag) or imagecache.load(build.tag):
        return
    log.info("building %s", build.tag)
    builder.ensure()
    for needed in build.needs:
        ensure_image(needed)
    for packages in build.packages:
        images.ensure(packages)
    arguments = [f"--build-arg={name}={value}" for name, value in build.arguments.items()]
    options = (f"--target={build.target}", f"--tag={build.tag}", f"--platform={build.platform}", "--network=host")
    docker.build(*options, *arguments, f"--file={sources.ROOT / build.dockerfile}", sources.ROOT)


def ensure_kernel(directory: BoardDirectory) -> None:
    # Fail before the long kernel build: it needs no emulation, but the root does.
    if directory.board.has_bootloader:
        emulation.require(directory.board.architecture)
    if directory.board.kernel:
        kernel.ensure_inputs(directory)
        ensure_image(kernel_of(directory))


def _from_repository(address: str, recipe: Recipe, board: str, keys: StackKeys, directory: Path) -> bool:
    base = repository_url(address)
    try:
        url = f"{base}/{parse_catalog(http.fetch(f'{base}/{names.CATALOG}')).entry(recipe.release, board).url}"
        signed = http.fetch(f"{url}/{names.MANIFEST}")
        manifest = signatures.verified(signed, http.fetch(f"{url}/{names.SIGNATURE}"), keys.release.public)
        manifest.require(recipe.id, recipe.folder(board).board)
        log.info("fetching %s from the release repository at %s", recipe.id, address)
        for image in manifest.files:
            chunks = http.download(f"{url}/{image.file}", image.file_size)
            files.write_chunks(directory / image.file, checked(image, chunks))
    except Failure:
        shutil.rmtree(directory, ignore_errors=True)
        return False
    if sbom := manifest.sbom:
        try:
            content = b"".join(http.download(f"{url}/{sbom.file}", sbom.file_size))
            files.write(directory / sbom.file, sbom.checked(content))
        except Failure as failure:
            # No reason to build: nodes may already run this bundle, and a later build could differ from it.
            log.warning("%s comes without its SBOM (%s); a node that runs it has a copy", recipe.id, failure)
    files.write(directory / names.MANIFEST, signed)
    return True


def lock_modules(recipe: Recipe, board: str) -> None:
    """Records the checksums of Kubernetes' Go modules in the lock file, or fails if it has others."""
    if build := recipe.module_checksums(board):
        ensure_image(build)
        with tempfile.TemporaryDirectory() as scratch:
            docker.copy_out(build.tag, ["/checksums.json"], Path(scratch))
            checksums = json.loads(Path(scratch, "checksums.json").read_bytes())
        lockfile.record(f"{recipe.release.version}/go", checksums)


def _from_docker(recipe: Recipe, board: str, directory: Path) -> None:
    tag = recipe.root_tag(board)
    if not docker.inspect("image", tag):
        recipe.ensure_additions(board)
        lock_modules(recipe, board)
        ensure_kernel(recipe.folder(board))
        ensure_image(recipe.root(board))
    try:
        recipe.require_current()
    except Failure:
        # The build may have seen the change, and would be mistaken for this release once the change is reverted.
        docker.call("rmi", tag)
        raise
    docker.copy_out(tag, ["/bundle"], directory)
    run("sync", "--file-system", directory)


def built(recipe: Recipe, board: str, fetch: Callable[[Path], bool] = lambda _: False) -> Path:
    """Returns the unsigned release bundle's directory in the cache. `fetch` may fill it, which spares the build."""

    def fill(directory: Path) -> None:
        if not fetch(directory):
            _from_docker(recipe, board, directory)

    return cache.made(cache.release(recipe.id, board), fill)


def ensure(recipe: Recipe, board: str, keys: StackKeys, repositories: Sequence[str] = ()) -> Bundle:
    """Returns the verified release bundle. It is signed anew each time, since stacks share the cache."""

    def fetch(into: Path) -> bool:
        with http.presenting(stackcertificate.context(keys)):
            return any(_from_repository(address, recipe, board, keys, into) for address in repositories)

    directory = built(recipe, board, fetch)
    signed = (directory / names.MANIFEST).read_bytes()
    manifest = documents.decode(signed, Manifest, str(directory / names.MANIFEST))
    for image in bundle_files(manifest, directory):
        # Checked here, since the installer would find out only after erasing the disk.
        with (directory / image.file).open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != image.file_sha256:
                raise Failure(f"the cached {image.file} is damaged; delete {directory} and run `pulumi up` again")
    if manifest.secure_boot:
        signed = documents.encode(manifest := secureboot.signed(manifest, keys.secure_boot or None))
    return Bundle(directory, manifest, signed, sign(signed, keys))


def sign(manifest: bytes, keys: StackKeys) -> bytes:
    with sshagent.serving(keys.release_seed) as agent:
        options = ("-q", "-Y", "sign", "-f", agent.public_keys[0], "-n", names.SIGNATURE_NAMESPACE)
        return run("env", f"SSH_AUTH_SOCK={agent.socket}", "ssh-keygen", *options, stdin=manifest).encode()
