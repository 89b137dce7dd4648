"""Describes a release before it is built: its id, and the Docker builds that make it."""

import hashlib
from collections.abc import Callable, Collection
from typing import NamedTuple, Self

import msgspec

from monok8s.base import documents
from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid
from monok8s.model import minors
from monok8s.model.board import Architecture, Board
from monok8s.model.flavor import Flavor
from monok8s.model.versions import ReleaseId, Version
from monok8s_pulumi.build import additions, aptproxy, builder, docker, kernel
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.debian import images, pins, resolving
from monok8s_pulumi.build.fetch import alpine, lockfile, upstream
from monok8s_pulumi.build.releaseinputs import DOCKERFILE, Source
from monok8s_pulumi.config import ConfigError, ImageConfig, Mistake, addonkeys
from monok8s_pulumi.config.checks import origin, overlay
from monok8s_pulumi.config.rules import building, network, software
from monok8s_pulumi.workstation import boards

# Keys left out of the id. The overlay counts by its files; the others only say where to download or push.
_NOT_IN_ID = ("overlay", "mirror", "aptProxy", "repository")


class Build(NamedTuple):
    """One `docker build`."""

    target: str
    tag: str
    arguments: dict[str, str]
    dockerfile: str = DOCKERFILE
    # The builds whose images the arguments name.
    needs: tuple["Build", ...] = ()
    # Debian's packages, for each other image that the arguments name.
    packages: tuple[pins.Packages, ...] = ()

    def given(self, **packages: pins.Packages) -> "Build":
        """With more images of packages, each named by a build argument."""
        arguments = self.arguments | {name: images.tag(group) for name, group in packages.items()}
        return self._replace(arguments=arguments, packages=(*self.packages, *packages.values()))

    @property
    def platform(self) -> str:
        """Always the workstation's: the Dockerfiles cross-build for their ARCHITECTURE argument."""
        return f"linux/{boards.workstation_architecture()}"


class _Inputs(NamedTuple):
    source: Source
    image: ImageConfig
    boards: list[Board]
    # The digests of the inputs that are the same for every version.
    digests: dict[str, str]

    def id_at(self, version: Version) -> ReleaseId:
        counted = [version.bare, self.source.of_version(version, self.image, self.boards), self.digests]
        return ReleaseId(version, hashlib.sha256(documents.encode(counted)).hexdigest()[:8])


class Recipe(Record, frozen=True, kw_only=True):
    """A release's id, with the settings that are needed to build it."""

    id: str
    image: ImageConfig
    # The names of the boards that share the id. One OSUpgrade moves them all, and it names one release.
    board_names: tuple[str, ...] = ()
    # The setting of each board that its name alone does not find: a directory, or a variant of a built-in board.
    folders: dict[str, str] = {}
    # Whether no board is limited to the versions that packages have.
    all_upstream: bool = False

    @classmethod
    def of(cls, version: Version, image: ImageConfig, board_settings: Collection[str] = ("lab",)) -> Self:
        used = {text: boards.find(text).board for text in sorted(board_settings)}
        folders = {board.name: text for text, board in used.items() if text != board.name}
        for text, board in used.items():
            if board.name in folders and boards.find(text) != boards.find(folders[board.name]):
                raise Failure(f"{text} and {folders[board.name]} are both named {board.name}; give each its own `name`")
        recipe = cls(
            id="",
            image=_normalized(image),
            board_names=tuple(sorted({board.name for board in used.values()})),
            folders=folders,
            all_upstream=origin.all_upstream(image.source, used.values()),
        )
        aptproxy.use(recipe.image.apt_proxy)
        return msgspec.structs.replace(recipe, id=str(recipe._read().id_at(version)))

    def _read(self) -> _Inputs:
        source, used = Source.read(), [self.folder(name) for name in self.board_names]
        return _Inputs(source, self.image, [directory.board for directory in used], _digests(source, self.image, used))

    def folder(self, board: str) -> boards.BoardDirectory:
        return boards.find(self.folders.get(board, board))

    @property
    def release(self) -> ReleaseId:
        return ReleaseId.parse(self.id)

    @property
    def inputs(self) -> dict[str, str]:
        """A short digest of each input of the id that is set, apart from the version."""
        return _short(self._read().digests)

    def for_pinned_versions(self) -> list[ReleaseId]:
        """The ids of this release at each Kubernetes version that an upgrade may pass through."""
        return list(map(self._read().id_at, origin.stops(self.all_upstream)))

    def _planned(self) -> _Inputs:
        inputs = self._read()
        if inputs.id_at(self.release.version) != self.release:
            changed = " or ".join(
                ["the source", lockfile.NAME, *([overlay.KEY] if self.image.overlay else []), *self.folders.values()]
            )
            raise Failure(f"{changed} has changed since {self.id} was planned; run `pulumi up` again")
        return inputs

    def require_current(self) -> None:
        """Fails if an input has changed since the id was computed."""
        self._planned()

    def ensure_additions(self, board: str) -> None:
        """Creates the local images that the board's builds start from."""
        aptproxy.use(self.image.apt_proxy)
        if (directory := self.folder(board)).board.kernel:
            kernel.ensure_inputs(directory)
        if digest := self._planned().digests.get(overlay.KEY):
            additions.ensure_overlay(self.image.overlay, additions.overlay_tag(digest))
        if self.image.preload:
            additions.ensure_preload(_normalized(self.image), directory.board.architecture)
        if origin.is_upstream(self.release.version, self.image.source, directory.board):
            upstream.ensure(self.release.version, directory.board.architecture, _normalized(self.image))
        for archive in self._archives(board).values():
            alpine.ensure(archive, _normalized(self.image).mirror)
        for build in (root := self.root(board), *root.needs):
            for packages in build.packages:
                images.ensure(packages)

    def package_sets(self) -> dict[str, lockfile.PackageSet]:
        return pins.sets(pins.keys_of((self.folder(name).board for name in self.board_names), self.image))

    def _archives(self, board: str) -> dict[str, alpine.Archive]:
        if Flavor(self.image.flavor) is not Flavor.ALPINE:
            return {}
        return alpine.archives(self.release.version, self.folder(board).board.architecture, self.image.revision)

    def _cluster_arguments(self, board: Board) -> dict[str, str]:
        version = self.release.version
        if mistakes := list(origin.check(version, self.image.source, [board])):
            raise ConfigError(mistakes)
        if origin.is_upstream(version, self.image.source, board):
            return {"CLUSTER": upstream.tag(version, board.architecture, self.image)}
        compiled = {"KUBERNETES_FROM": "go"} if origin.is_compiled(version) else {}
        return {"KUBERNETES": version.bare, "ETCD": minors.up_to(version)[-1].etcd_series} | compiled

    def module_checksums(self, board: str) -> Build | None:
        """The build that downloads Kubernetes' Go modules, if the board's release is compiled from them."""
        version = self.release.version
        if "KUBERNETES_FROM" not in self._cluster_arguments(self.folder(board).board):
            return None
        tag = f"{docker.LOCAL}/kubernetes-checksums:{version}-{self.release.build}"
        return Build("kubernetes-checksums", tag, {"BUILDER": builder.IMAGE, "KUBERNETES": version.bare})

    def root(self, board: str) -> Build:
        """The build of the board's root file system and release bundle."""
        arguments = self._cluster_arguments(self.folder(board).board) | {"RELEASE": self.id}
        (source, _, _, digests), image = self._planned(), _normalized(self.image)
        arguments["INPUTS"] = documents.encode(_short(digests)).decode()
        if archives := self._archives(board):
            arguments |= {"FLAVOR": image.flavor} | {name: archive.tag for name, archive in archives.items()}
        if image.packages:
            arguments["PACKAGES"] = " ".join(image.packages)
        if image.addons:
            arguments |= {"ADDON_IMAGES": "addon-tree", "ADDONS": " ".join(image.addons)}
        if image.preload:
            arguments["PRELOAD"] = additions.preload_tag(image, self.folder(board).board.architecture)
        if overlay.KEY in digests:
            arguments["OVERLAY"] = additions.overlay_tag(digests[overlay.KEY])
        build = _build(source, "root", self.root_tag(board), self.folder(board), arguments)
        added = pins.added_key(self.folder(board).board, image)
        return build.given(ADDED_PACKAGES=pins.packages(added)) if added else build

    def root_tag(self, board: str) -> str:
        return f"{docker.LOCAL}/root:{self.release.version}-{self.release.build}-{board}"


def _normalized(image: ImageConfig) -> ImageConfig:
    """Checks and normalizes the settings, since a user's own program may pass an unchecked ImageConfig."""

    def listed(key: str, items: tuple[str, ...], rule: Callable[[str], str]) -> tuple[str, ...]:
        try:
            return tuple(sorted(set(map(rule, items))))
        except Invalid as invalid:
            raise ConfigError([Mistake(key, invalid.cause, invalid.fix)]) from None

    return msgspec.structs.replace(
        image,
        packages=listed("image.packages", image.packages, software.package),
        addons=listed("image.addons", image.addons, addonkeys.optional),
        preload=listed("image.preload", image.preload, software.image),
        mirror=listed("image.mirror", (image.mirror,), network.mirror)[0] if image.mirror else "",
        repository=listed("image.repository", (image.repository,), building.repository)[0] if image.repository else "",
        apt_proxy=listed("image.aptProxy", (image.apt_proxy,), building.apt_proxy)[0] if image.apt_proxy else "",
    )


def _digests(source: Source, image: ImageConfig, used: list[boards.BoardDirectory]) -> dict[str, str]:
    defaults = msgspec.to_builtins(ImageConfig())
    digests = {"monok8s": source.of_flavor(image.flavor)}
    digests |= {f"board {directory.board.name}": source.of_board(directory) for directory in used}
    digests[pins.INPUT] = pins.digest_of(pins.keys_of((directory.board for directory in used), _normalized(image)))
    # Wherever `packages` is allowed, it builds what `auto` does.
    counted = msgspec.structs.replace(_normalized(image), source="upstream" if image.source == "upstream" else "auto")
    for key, value in msgspec.to_builtins(counted).items():
        if key not in _NOT_IN_ID and value != defaults[key]:
            digests[f"image.{key}"] = hashlib.sha256(documents.encode(value)).hexdigest()
    if image.overlay and (entries := overlay.read(image.overlay)):
        digests[overlay.KEY] = additions.overlay_digest(entries)
    return digests


def _short(digests: dict[str, str]) -> dict[str, str]:
    return {key: digest[:8] for key, digest in digests.items()}


def _tag(target: str, source: str, keys: Collection[str], suffix: str) -> str:
    return f"{docker.LOCAL}/{target}:{pins.tag_digest(source, keys)}-{suffix}"


def tools_of(source: Source, loader: loaders.Tools, architecture: Architecture) -> Build:
    key = resolving.source(loader.TOOLS_SOURCE)
    tag = _tag(loader.TOOLS, source.common, [key], architecture)
    build = Build(loader.TOOLS, tag, {"BUILDER": builder.IMAGE, "ARCHITECTURE": architecture})
    return build.given(**{loader.SOURCE_ARGUMENT: pins.packages(key)})


def for_architecture(source: Source, target: str, tag: str, architecture: Architecture) -> Build:
    tools = {loader.TOOLS_ARGUMENT: tools_of(source, loader, architecture) for loader in loaders.WITH_TOOLS}
    arguments = {"BUILDER": builder.IMAGE, "ARCHITECTURE": architecture} | {k: v.tag for k, v in tools.items()}
    build = Build(target, tag, arguments, needs=tuple(tools.values()))
    return build.given(SYSTEM_PACKAGES=pins.packages(resolving.system(architecture)))


def _build(source: Source, target: str, tag: str, directory: boards.BoardDirectory, arguments: dict[str, str]) -> Build:
    build = for_architecture(source, target, tag, directory.board.architecture)
    common, needs = build.arguments | {"BOARD": documents.encode(directory.board).decode()}, build.needs
    packages = {}
    if directory.board.has_bootloader and target in ("root", "medium"):
        common["BOOT"] = (loader := loaders.of(directory.board)).STAGE
        packages = {name: pins.packages(key) for name, key in loader.packages(directory.board).items()}
        if directory.board.kernel:
            common["KERNEL"] = kernel.tag(directory)
            needs += (kernel_of(directory),)
    return build._replace(arguments=common | arguments, needs=needs).given(**packages)


def part(target: str, directory: boards.BoardDirectory, source: Source | None = None) -> Build:
    """The build of a target that is the same for every Kubernetes version. Reads the source unless it is given."""
    source, keys = source or Source.read(), pins.keys_of([directory.board], ImageConfig())
    return _build(source, target, _tag(target, source.of_parts(directory), keys, directory.board.name), directory, {})


def kernel_of(directory: boards.BoardDirectory) -> Build:
    arguments = {"ARCHITECTURE": directory.board.architecture, "INPUTS": kernel.inputs_tag(directory)}
    build = Build("kernel", kernel.tag(directory), {"BUILDER": builder.IMAGE} | arguments, kernel.DOCKERFILE)
    return build.given(**kernel.packages(directory))
