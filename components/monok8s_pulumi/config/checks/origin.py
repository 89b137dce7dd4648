"""Where a board's Kubernetes comes from, and which versions can be had there."""

from collections.abc import Collection, Iterator

from monok8s.model import minors
from monok8s.model.board import Board
from monok8s.model.versions import Version
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.workstation import sources

# From this minor on, `packages` compiles any patch from its Go modules.
_FIRST_COMPILED = (1, 35)
# What a new project starts on: the minor before the newest.
DEFAULT = minors.ALL[-2].patch


def is_compiled(version: Version) -> bool:
    return version.series >= _FIRST_COMPILED


def _has_prebuilt(board: Board) -> bool:
    return board.architecture == "amd64"


def is_upstream(version: Version, source: str, board: Board) -> bool:
    return source == "upstream" or not (is_compiled(version) or _has_prebuilt(board))


def all_upstream(source: str, boards: Collection[Board]) -> bool:
    """Whether no board takes the minors that are not compiled from prebuilt packages, which have few patches."""
    return source == "upstream" or (bool(boards) and not any(map(_has_prebuilt, boards)))


def stops(upstream: bool) -> list[Version]:
    """The versions that an upgrade may pass through."""
    patches = [minor.patch for minor in minors.ALL]
    return patches if upstream else [*sources.pinned_versions(), *filter(is_compiled, patches)]


def _range(first: tuple[int, int]) -> str:
    return "{}.{} to {}.{}".format(*first, *minors.ALL[-1].series)


def advice() -> str:
    pinned = ", ".join(version.bare for version in sources.pinned_versions())
    return f"use a released version of {_range(_FIRST_COMPILED)}, or one of {pinned}"


def check(version: Version | None, source: str, boards: Collection[Board]) -> Iterator[Mistake]:
    if not version:
        return
    if source == "packages" and (foreign := sorted({b.name for b in boards if is_upstream(version, source, b)})):
        cause = f"`packages` has no Kubernetes {version.bare} for arm64, which {' and '.join(foreign)} needs"
        yield Mistake("image.source", cause, "remove it, or set it to upstream")
    supported = _range(minors.ALL[0].series)
    if not minors.of(version):
        fix = f"use a released version of {supported}" if all_upstream(source, boards) else advice()
        yield Mistake("version", f"{version.bare} is not supported", fix)
    elif not (all_upstream(source, boards) or is_compiled(version) or version in sources.pinned_versions()):
        fix = f"{advice()}; or set image.source to upstream, which has every version of {supported}"
        yield Mistake("version", f"{version.bare} is not pinned", fix)
