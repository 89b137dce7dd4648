"""Decides which parts of the source go into which releases, so that an id changes only with its own parts."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple, Self

from monok8s.addons import registry as addons
from monok8s.base import documents
from monok8s.model import minors
from monok8s.model.board import Board
from monok8s.model.flavor import Flavor
from monok8s.model.versions import Version
from monok8s_pulumi.build import kernel
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.fetch import upstream
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.config.checks import origin
from monok8s_pulumi.workstation import sources
from monok8s_pulumi.workstation.boards import BoardDirectory

DOCKERFILE = "image/Dockerfile"
COMMON = "common"
# In a kernel's fragment, an empty line or a comment that Kconfig does not read.
_COMMENT = re.compile(rb"(?im)^(#(?!\s*CONFIG_\w+\s+is\s+not\s+set).*)?\n")


def _stages(*names: str) -> list[str]:
    return [f"{DOCKERFILE}#{name}" for name in names]


# A file or stage belongs to the first group that matches it, or else to COMMON, so that nothing new is missed.
_GROUPS = {
    # In no release.
    "lab and media": ["image/boards/lab/*.py", "image/build/medium.py", "image/*.in", *_stages("lab", "medium")],
    # These count by what a release takes from them: its boards' files, and its version's pins.
    "selected": ["image/boards/*", "kernel/fragments/*", "image/versions.json", "image/alpine-versions.json"],
    "debian": [
        *("image/root/etc/containerd/*", "image/root/etc/init.d/containerd", "image/go/containerd/*"),
        *_stages("containerd", "debian-*"),
    ],
    "alpine": [
        "image/alpine/*",
        *(f"image/build/{name}.py" for name in ("alpine", "apk", "alpine_check", "glibc")),
        *_stages("alpine-*", "crio-archive", "glibc"),
    ],
    "installer": ["image/installer/*", *_stages("installer*")],
    **{loader.STAGE: list(loader.SOURCES) for loader in loaders.ALL},
    **{f"etcd-{minor.etcd_series}": [f"image/go/etcd-{minor.etcd_series}/*"] for minor in minors.ALL},
    **{f"addon {addon.name}": [f"image/go/addons/{addon.name}/*"] for addon in addons.OPTIONAL},
    "addons": ["image/go/addons/*", *_stages("addon-tree")],
    "compiled": ["image/go/kubernetes/*", *_stages("kubernetes-module", "kubernetes-checksums", "kubernetes-from-go")],
    "go": ["image/build/conda.py", "image/build/tarball.py", *_stages("conda", "go", "go-*")],
    "packages": [
        *("image/go/*", "image/pause.c"),
        *_stages("kubernetes", "kubernetes-from-conda", "etcd", "coredns", "pause", "cluster-tree"),
    ],
}


@cache
def group_of(part: str) -> str:
    """The group of a part, which is a file's path, or the Dockerfile's path with `#` and a stage's name."""
    return next((group for group, found in _GROUPS.items() if any(fnmatchcase(part, one) for one in found)), COMMON)


def stages() -> Iterator[tuple[str, str]]:
    """Each stage's name and instructions. What comes before the first has an empty name."""
    lines = (sources.ROOT / DOCKERFILE).read_text().splitlines()
    text = "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
    for stage in re.split(r"(?m)^(?=FROM )", text):
        yield named[1] if (named := re.match(r"FROM .* AS (\S+)", stage)) else "", stage


def _parts() -> Iterator[tuple[str, bytes]]:
    for file in sources.files(sources.ROOT):
        if file != DOCKERFILE:
            yield file, sources.checksum(sources.ROOT / file)
    for name, text in stages():
        yield f"{DOCKERFILE}#{name}", hashlib.sha256(text.encode()).digest()


def _digest(*values: object) -> str:
    return hashlib.sha256(documents.encode(values)).hexdigest()


class Source(NamedTuple):
    """The digests of the source at the time it was read."""

    # A digest of each group's names and contents.
    groups: dict[str, str]

    @classmethod
    def read(cls) -> Self:
        found = defaultdict(list)
        for part, checksum in _parts():
            found[group_of(part)].append((part, checksum))
        return cls({group: _digest(found[group]) for group in (COMMON, *_GROUPS)})

    @property
    def common(self) -> str:
        return self.groups[COMMON]

    def of_flavor(self, flavor: str) -> str:
        return _digest(self.common, self.groups[Flavor(flavor).value])

    def of_board(self, directory: BoardDirectory) -> str:
        if not directory.board.has_bootloader:
            return directory.digest
        boot = (self.groups["installer"], self.groups[loaders.of(directory.board).STAGE])
        if not (own := directory.board.kernel):
            return _digest(directory.digest, boot)
        # All the boards of a stack share its id, so a comment in one's fragment would reboot the others too.
        built = {
            path: _COMMENT.sub(b"", content) if path.startswith("configure/fragments/") else content
            for path, content in kernel.inputs(directory).items()
        }
        others = {name: content for name, content in directory.files.items() if name not in own.fragments}
        return _digest(directory.board, built, others, boot)

    def of_parts(self, directory: BoardDirectory) -> str:
        """The digest for the images that every version and flavor share: initramfs, media and lab devices."""
        return _digest(self.common, self.of_board(directory), self.groups["installer"], self.groups["lab and media"])

    def of_version(self, version: Version, image: ImageConfig, boards: Collection[Board]) -> str:
        """The digest of what the version selects: Kubernetes, etcd, CoreDNS, CRI-O, add-ons, and Go if it is needed."""
        from_upstream = {origin.is_upstream(version, image.source, board) for board in boards}
        pinned = json.loads((sources.ROOT / "image/versions.json").read_text())
        pins: list[object] = [upstream.pins(version)] if True in from_upstream else []
        if False in from_upstream or Flavor(image.flavor) is Flavor.DEBIAN or image.addons:
            pins += [pinned["go"], pinned["go-on-arm64"], self.groups["go"]]
        if image.addons:
            pins += [self.groups["addons"], *(self.groups[f"addon {name}"] for name in sorted(set(image.addons)))]
        if False in from_upstream:
            own = self.groups["compiled"] if origin.is_compiled(version) else pinned["kubernetes"].get(version.bare)
            etcd = (minor := minors.of(version)) and self.groups[f"etcd-{minor.etcd_series}"]
            pins += [own, self.groups["packages"], etcd]
        if Flavor(image.flavor) is Flavor.ALPINE:
            pins.append(sources.alpine_versions(version))
        return _digest(pins)
