"""Where a board's Kubernetes comes from, and which versions can be had there."""

from collections.abc import Collection, Iterator

from monok8s.model import minors
from monok8s.model.board import Board
from monok8s.model.versions import Version
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.config.rules import values
from monok8s_pulumi.workstation import sources


def is_upstream(source: str, board: Board) -> bool:
    return source == "upstream" or (source == "auto" and board.architecture != "amd64")


def all_upstream(source: str, boards: Collection[Board]) -> bool:
    return all(is_upstream(source, board) for board in boards) if boards else source == "upstream"


def check(version: Version | None, source: str, boards: Collection[Board]) -> Iterator[Mistake]:
    if source == "packages" and (foreign := sorted({b.name for b in boards if b.architecture != "amd64"})):
        cause = f"`packages` has no Kubernetes for arm64, which {' and '.join(foreign)} needs"
        yield Mistake("image.source", cause, "remove it, or set it to upstream")
    if not version:
        return
    supported = " to ".join("{}.{}".format(*minor.series) for minor in (minors.ALL[0], minors.ALL[-1]))
    if all_upstream(source, boards):
        if not minors.of(version):
            yield Mistake("version", f"{version.bare} is not supported", f"use a released version of {supported}")
    elif version not in sources.pinned_versions():
        fix = f"{values.version_advice()}; or set image.source to upstream, which has every version of {supported}"
        yield Mistake("version", f"{version.bare} is not pinned", fix)
