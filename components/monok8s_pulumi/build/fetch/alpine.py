"""Downloads what the alpine flavor is built from: Alpine's minimal root, and CRI-O's static programs.

An Alpine release packages one CRI-O minor, but an upgrade needs that of each Kubernetes minor on its way.
"""

import hashlib
import shutil
from typing import NamedTuple

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.model.board import Architecture
from monok8s.model.versions import Version
from monok8s_pulumi.build import additions, docker
from monok8s_pulumi.build.fetch import lockfile, upstream
from monok8s_pulumi.workstation import cache, sources

_ALPINE_HOST = "https://dl-cdn.alpinelinux.org"
_CRIO_HOST = "https://storage.googleapis.com"
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_LABEL = "io.monok8s.archive"
_FILE = "archive.tar.gz"


class Archive(NamedTuple):
    name: str
    version: str
    architecture: Architecture
    host: str
    path: str
    # The suffix of the file that holds its checksum.
    checksum: str
    revision: str

    @property
    def tag(self) -> str:
        """The local image's tag. It depends on neither mirror nor lock file, so `ensure` allows it one content only."""
        digest = hashlib.sha256(self.revision.encode()).hexdigest()
        return f"{docker.LOCAL}/{self.name}:{self.version}-{self.architecture}-{digest[:16]}"

    @property
    def key(self) -> str:
        """The archive's key in the lock file."""
        return f"{self.name}-{self.version}/{self.architecture}"


def archives(version: Version, architecture: Architecture, revision: str) -> dict[str, Archive]:
    """The two archives, by the Dockerfile argument that names each."""
    alpine, crio = sources.alpine_versions(version)
    machine = _MACHINES[architecture]
    root = f"alpine/v{alpine.rpartition('.')[0]}/releases/{machine}/alpine-minirootfs-{alpine}-{machine}.tar.gz"
    programs = f"cri-o/artifacts/cri-o.{architecture}.v{crio}.tar.gz"
    return {
        "ALPINE": Archive("alpine", alpine, architecture, _ALPINE_HOST, root, ".sha256", revision),
        "CRIO": Archive("cri-o", crio, architecture, _CRIO_HOST, programs, ".sha256sum", revision),
    }


def ensure(archive: Archive, mirror: str) -> None:
    with files.locked(cache.lock(f"{archive.name}-{archive.version}-{archive.architecture}")):
        locked = lockfile.entry(archive.key)
        found = docker.inspect("image", archive.tag)
        imported = docker.label(found, _LABEL)
        if imported and imported == locked.get(_FILE):
            return
        url = f"{mirror or archive.host}/{archive.path}"
        file = upstream.download(_FILE, url, archive.key, locked, archive.checksum)
        digest = f"sha256:{file.name}"
        if not found:
            with additions.imported_as(archive.tag, {_LABEL: digest}) as directory:
                shutil.copyfile(file, directory / _FILE)
        elif imported != digest:
            raise Failure(
                f"this workstation has built from another {archive.key} than {lockfile.shown()} or {url} now gives, "
                "and a release's id must not stand for both; check image.mirror, or change image.revision"
            )
        lockfile.record(archive.key, {_FILE: digest})
