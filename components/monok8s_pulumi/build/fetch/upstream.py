"""Downloads the Kubernetes project's own binaries and images, and lays them out as image/build/cluster.py does."""

import hashlib
import json
import logging
import re
import shutil
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from monok8s.base import documents, files, http
from monok8s.base.errors import Failure
from monok8s.cluster.rules.kubeadm import etcd_version
from monok8s.model import minors
from monok8s.model.board import Architecture
from monok8s.model.versions import Version
from monok8s_pulumi.build import additions, builder, docker, emulation
from monok8s_pulumi.build.fetch import downloads, lockfile, oci
from monok8s_pulumi.build.fetch.registry import Pulled, RemoteImage
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import cache

log = logging.getLogger(__name__)
RELEASES = "https://dl.k8s.io"
PROGRAMS = ("kubeadm", "kubelet", "kubectl")
_PROGRAM_DIRECTORY = "usr/local/bin"
_NEEDED = {"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "etcd", "coredns", "pause"}
_IMAGE = re.compile(r"[a-z0-9.-]+(?:/[a-z0-9][a-z0-9._-]*)*/([a-z0-9][a-z0-9._-]*):\w[\w.-]*", re.ASCII)
_LABEL = "io.monok8s.upstream"
# Raise it when the same downloads give another tree.
_LAYOUT = 2


class Fetched(NamedTuple):
    programs: dict[str, Path]
    # By full name, in kubeadm's order.
    images: dict[str, Pulled]

    @property
    def digests(self) -> dict[str, str]:
        programs = {name: f"sha256:{file.name}" for name, file in self.programs.items()}
        return programs | {name: image.digest for name, image in self.images.items()}


def _key(version: Version, architecture: Architecture) -> str:
    return f"{version}/{architecture}"


def pins(version: Version) -> list[object]:
    """What decides the tree, apart from the published files themselves."""
    return [_LAYOUT, (minor := minors.of(version)) and minor.etcd_tag]


def tag(version: Version, architecture: Architecture, image: ImageConfig) -> str:
    """The local image's tag. It depends on neither mirror nor lock file, so `ensure` allows it one content only."""
    digest = hashlib.sha256(documents.encode([*pins(version), image.revision])).hexdigest()
    return f"{docker.LOCAL}/upstream:{version}-{architecture}-{digest[:16]}"


def _published_digest(url: str) -> str:
    try:
        text = downloads.retried(lambda: downloads.whole(downloads.get(url, 4096)))
    except http.Refused as refusal:
        if refusal.status != 404:
            raise
        fix = "set `version` to one that is released, or " if "/release/" in url else ""
        raise Failure(f"there is no {url}; {fix}copy it to image.mirror") from None
    if not (match := re.match(rb"\s*([0-9a-f]{64})(\s|\Z)", text.lower())):
        raise Failure(f"{url} holds no SHA-256 checksum; check image.mirror")
    return f"sha256:{match[1].decode()}"


def download(name: str, url: str, key: str, locked: Mapping[str, str], checksum: str = ".sha256") -> Path:
    """Downloads a file that has its checksum beside it, and returns its path in the cache."""
    if name in locked and (file := downloads.cached(locked[name])):
        return file
    digest = _published_digest(url + checksum)
    lockfile.require(key, locked, name, digest)
    log.info("fetching %s", url)
    return downloads.fetch(digest, url, lambda: downloads.get(url, downloads.MAX_FILE))


def _image(remote: RemoteImage, key: str, locked: Mapping[str, str]) -> Pulled:
    log.info("fetching %s", remote.name)
    if remote.name not in locked:
        return remote.pull(remote.resolve())
    try:
        return remote.pull(locked[remote.name])
    except http.Refused as refusal:
        if refusal.status == 404:
            lockfile.require(key, locked, remote.name, remote.resolve())
        raise


def _part(name: str) -> str:
    return match[1] if (match := _IMAGE.fullmatch(name)) else ""


def with_pinned_etcd(names: Sequence[str], version: Version) -> list[str]:
    """kubeadm's list of images, with our etcd unless its own is newer."""

    def pinned(name: str) -> str:
        repository, _, own = name.rpartition(":")
        return f"{repository}:{max(own, minors.up_to(version)[-1].etcd_tag, key=etcd_version)}"

    return [pinned(name) if _part(name) == "etcd" else name for name in names]


def _image_names(kubeadm: Path, version: Version, architecture: Architecture) -> list[str]:
    """Asks the downloaded kubeadm which images it needs."""
    emulation.require(architecture)
    names = builder.run_program(kubeadm, "config", "images", "list", f"--kubernetes-version={version}").split()
    parts = set(map(_part, names))
    if "" in parts or not parts >= _NEEDED or not any(name.endswith(f"/kube-apiserver:{version}") for name in names):
        listing = " ".join(names)[:500]
        raise Failure(f"kubeadm {version} does not list that version's images, but {listing!r}; check image.mirror")
    return with_pinned_etcd(names, version)


def fetch(version: Version, architecture: Architecture, mirror: str) -> Fetched:
    """Downloads every program and image. It needs no network once they are all locked and cached."""
    key = _key(version, architecture)
    locked = lockfile.entry(key)
    base = f"{mirror or RELEASES}/release/{version}/bin/linux/{architecture}"
    programs = {name: download(name, f"{base}/{name}", key, locked) for name in PROGRAMS}
    names = _image_names(programs["kubeadm"], version, architecture)
    return Fetched(programs, {name: _image(RemoteImage(name, architecture, mirror), key, locked) for name in names})


def _take_program(name: str, image: Pulled, target: Path) -> None:
    wanted = f"{_PROGRAM_DIRECTORY}/{target.name}"
    try:
        for layer in reversed(image.layers):
            with tarfile.open(layer) as tar:
                for member in tar:
                    if member.name.lstrip("./") == wanted and (stream := tar.extractfile(member)):
                        with target.open("wb") as out:
                            shutil.copyfileobj(stream, out)
                        return
    except (tarfile.TarError, EOFError, KeyError):
        raise Failure(f"a layer of {name} is no plain or gzipped tar with {target.name}; copy it unchanged") from None
    raise Failure(f"{name} has no /{wanted}; check image.mirror")


def lay_out(fetched: Fetched, out: Path) -> None:
    programs = out / _PROGRAM_DIRECTORY
    programs.mkdir(parents=True)
    for name, file in fetched.programs.items():
        shutil.copyfile(file, programs / name)
    listing = {}
    for name, image in fetched.images.items():
        listing[_part(name)] = oci.write(name, image.config, image.layers, out, _part(name))
        if _part(name) == "etcd":
            for tool in ("etcdctl", "etcdutl"):
                _take_program(name, image, programs / tool)
    for program in programs.iterdir():
        program.chmod(0o755)
    (out / "images.json").write_text(json.dumps(listing))


def _fingerprint(digests: Mapping[str, str]) -> str:
    return downloads.digest_of(documents.encode(sorted(digests.items())))


def ensure(version: Version, architecture: Architecture, image: ImageConfig) -> None:
    name, key = tag(version, architecture, image), _key(version, architecture)
    # The engine's images and the cache can each be deleted alone, so both record what they were built from.
    note = cache.directory() / "upstream" / name.partition(":")[2]
    with files.locked(cache.lock(f"upstream-{note.name}")):
        found = docker.inspect("image", name)
        earlier = {docker.label(found, _LABEL)} if found else set()
        earlier |= {note.read_text()} if note.exists() else set()
        if found and earlier == {wanted := _fingerprint(lockfile.entry(key))}:
            files.write(note, wanted)
            return
        fetched = fetch(version, architecture, image.mirror)
        if earlier - {wanted := _fingerprint(fetched.digests)}:
            raise Failure(
                f"this workstation has built {key} from other files than {lockfile.shown()} or the mirror now gives, "
                "and a release's id must not stand for both; check image.mirror, or change image.revision"
            )
        if not found:
            with additions.imported_as(name, {_LABEL: wanted}) as out:
                lay_out(fetched, out)
        lockfile.record(key, fetched.digests)
        files.write(note, wanted)
