"""What a workstation that cannot build needs: from the cache into one file, and from that into another's cache."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.base.http import MAX_DOCUMENT
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId, Version
from monok8s.release.rules.manifest import Attachment, Manifest
from monok8s.upgrade.rules.plan import NodeUpgrade, plan
from monok8s_pulumi.build import archive, bundles, imagecache
from monok8s_pulumi.build.archive import File, Index, Kind, Opened, Part
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.debian import pins
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.build.recipe import Build, Recipe, part
from monok8s_pulumi.lab import qemu
from monok8s_pulumi.workstation import boards, cache

log = logging.getLogger(__name__)


class Need(NamedTuple):
    kind: Kind
    name: str
    board: str
    # Puts it into the cache, on a workstation that can build.
    make: Callable[[], object]

    @property
    def key(self) -> tuple[Kind, str, str]:
        return self.kind, self.name, self.board

    @property
    def folder(self) -> Path:
        return (cache.release if self.kind == "release" else cache.of_build)(self.name, self.board)


def _release(recipe: Recipe, release: ReleaseId, board: str) -> Need:
    return Need("release", str(release), board, partial(bundles.built, replace(recipe, id=str(release)), board))


def _of_build(kind: Kind, tag: str, board: str, fill: Callable[[Path], None]) -> Need:
    return Need(kind, tag, board, partial(cache.made, cache.of_build(tag, board), fill))


def _media(folder: boards.BoardDirectory) -> Need:
    return _of_build("media", medium.tag(folder), folder.board.name, partial(medium.write_blanks, folder))


def _image(build: Build) -> Need:
    def save(out: Path) -> None:
        bundles.ensure_image(build)
        imagecache.save(build.tag, out)

    return _of_build("image", build.tag, boards.workstation_architecture(), save)


def _needs(recipe: Recipe, board_names: Iterable[str], hops: Sequence[ReleaseId] = ()) -> list[Need]:
    found = []
    for name in sorted(board_names):
        folder = recipe.folder(name)
        found += [_release(recipe, release, name) for release in (*hops, recipe.release)]
        if folder.board.has_bootloader and loaders.of(folder.board).media(folder.board):
            found.append(_media(folder))
        if emulator := folder.board.emulator:
            found.append(_image(qemu.build() if emulator == "qemu" else part("lab", folder)))
    return list({need.key: need for need in found}.values())


def stops(recipe: Recipe, oldest: Version) -> list[ReleaseId]:
    """The releases on the way. A control plane stops at every minor, and a worker at some of those."""
    start = ReleaseId(oldest, "0" * 8)
    node = Node(name="the oldest node", labels={names.CONTROL_PLANE_LABEL: ""}, release=start)
    return [hop.to for hop in plan([node], [node.name], recipe.release, recipe.for_pinned_versions())][:-1]


def _listed(held: Iterable[Attachment | None]) -> tuple[File, ...]:
    return tuple(File(name=file.file, size=file.file_size, sha256=file.file_sha256) for file in held if file)


def _part(need: Need) -> Part:
    if need.kind == "release":
        # With the checksums from the build, so that a cache which was damaged since is not exported.
        file = need.folder / names.MANIFEST
        manifest = documents.decode(file.read_bytes(), Manifest, str(file))
        listed = (archive.describe(file), *_listed(bundles.bundle_files(manifest, need.folder)))
    else:
        listed = tuple(map(archive.describe, sorted(need.folder.iterdir())))
    return Part(kind=need.kind, name=need.name, board=need.board, files=listed)


def export(path: Path, recipe: Recipe, board_names: Collection[str], hops: Sequence[ReleaseId]) -> None:
    needs = _needs(recipe, board_names, hops)
    for need in needs:
        log.info("getting %s for %s", need.name, need.board)
        need.make()
    recipe.require_current()
    parts = tuple(map(_part, needs))
    index = Index(release=recipe.id, inputs=recipe.inputs, parts=parts, debian=recipe.package_sets())
    archive.write(path, index, [need.folder for need in needs])


def _differences(index: Index, inputs: dict[str, str]) -> list[str]:
    return sorted(key for key in {*index.inputs, *inputs} if index.inputs.get(key) != inputs.get(key))


def _why_not(index: Index, recipe: Recipe) -> str:
    again = "export it again"
    other_source = (
        f"was exported from another monok8s source; use the same commit, unchanged, on both sides, or {again}"
    )
    differing = _differences(index, recipe.inputs)
    # Each flavor has files of its own.
    if "monok8s" in differing and "image.flavor" not in differing:
        return other_source
    if absent := sorted({*recipe.board_names} - {part.board for part in index.parts}):
        return f"has no release for the board {absent[0]}; {again}, with a device of that board in the stack"
    own = boards.workstation_architecture()
    has_lab = any(recipe.folder(name).board.emulator for name in recipe.board_names)
    if has_lab and own not in {part.board for part in index.parts if part.kind == "image"}:
        return f"has no lab device for an {own} workstation; export it on one"
    if settings := [key for key in differing if key not in ("monok8s", pins.INPUT)]:
        return f"was exported for a configuration that differs in {', '.join(settings)}; make them agree, or {again}"
    held, wanted = ReleaseId.parse(index.release).version.bare, recipe.release.version.bare
    if held != wanted:
        return (
            f"is for version {held}, and the stack is at {wanted}; set version to {held}, or name a file for {wanted}"
        )
    return other_source


def _require_own_manifest(file: Opened, found: Part, recipe: Recipe) -> None:
    """A step trusts the manifest in the cache, and signs it."""
    what = f"{found.name} in {file.path}"
    first, chunks = next(file.contents(found))
    if first.name == names.MANIFEST and first.size <= MAX_DOCUMENT:
        manifest, board = documents.decode(b"".join(chunks), Manifest, what), recipe.folder(found.board).board
        is_named = (manifest.id, manifest.board, manifest.architecture) == (found.name, board.name, board.architecture)
        if is_named and found.files[1:] in (_listed(manifest.files), _listed([*manifest.files, manifest.sbom])):
            return
    raise Failure(f"{what} is not the release that its manifest describes; export it again")


def _copy(file: Opened, found: Part, into: Path) -> None:
    try:
        for listed, chunks in file.contents(found):
            files.write_chunks(into / listed.name, chunks)
    except OSError as error:
        fix = f"make room for {found.size >> 20} MiB, or move it with MONOK8S_CACHE"
        raise Failure(f"the cache {into.parent} cannot be written ({error.strerror}); {fix}") from None


def path_of(setting: str) -> Path:
    """A relative path starts at the working directory, which for the program is the project's directory."""
    return Path(os.path.expanduser(setting))  # noqa: PTH111 (Path's own raises for an unknown user)


class Supply(NamedTuple):
    """A file that was found whole, and right for the recipe."""

    path: Path
    recipe: Recipe
    held: frozenset[tuple[Kind, str, str]]

    def require_upgrades(self, hops: Sequence[NodeUpgrade], nodes: Sequence[Node]) -> None:
        board_of = {node.name: node.board for node in nodes}
        for hop in hops:
            release, board = str(hop.to), board_of[hop.node]
            if ("release", release, board) not in self.held and not cache.release(release, board).exists():
                oldest = min(each.source for each in hops).version.bare
                raise Failure(
                    f"{hop.node} must pass through {release}, and {self.path} does not hold that for {board}; "
                    f"export it again with --from {oldest}"
                )


def take(path: Path, plan_release: Callable[[], Recipe], *, unpack: bool) -> Supply:
    """Checks all of the file before any of it goes into the cache. The recipe, not the file, says where things go."""
    with archive.opened(path) as file, pins.carried_by(path, file.index.debian):
        board_names = (recipe := plan_release()).board_names
        held = {found.key: found for found in file.index.parts}
        if any(need.key not in held for need in _needs(recipe, board_names)):
            raise Failure(f"{path} {_why_not(file.index, recipe)}")
        file.verify()
        usable = [need for need in _needs(recipe, board_names, recipe.for_pinned_versions()) if need.key in held]
        for need in usable:
            if need.kind == "release":
                _require_own_manifest(file, held[need.key], recipe)
        for need in usable if unpack else ():
            cache.made(need.folder, partial(_copy, file, held[need.key]))
    return Supply(path, recipe, frozenset(need.key for need in usable))
