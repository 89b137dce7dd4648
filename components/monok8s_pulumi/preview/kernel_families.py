"""Describes, for the preview, an upgrade that gives a node a kernel from another source tree."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from monok8s.base.errors import Failure
from monok8s.model.board import Board, Commit
from monok8s.model.nodes import Node
from monok8s_pulumi.workstation import boards

SDK_BOARD = "mono-gateway-sdk"
_DOCS = "docs/reference/mono-gateway.md#the-two-kernels"


class Family(NamedTuple):
    maker: str
    # Identifies the family, since a Node reports only its kernel's version.
    series: str

    def __str__(self) -> str:
        return f"{self.maker} Linux {self.series}"

    def runs_on(self, node: Node) -> bool:
        return node.kernel_version.startswith(f"{self.series}.")


DEBIAN, NXP = Family("Debian's", "6.12"), Family("NXP's", "6.18")
_ON_A_MONO = {
    DEBIAN: f"The Ethernet drivers change, and optical SFP+ modules may stay dark; `board: {SDK_BOARD}` keeps NXP's",
    NXP: "The Ethernet drivers change, and the device tree is the one that you supply",
}


def _family(board: Board) -> Family | None:
    """The family of the board's kernel. None if it has no kernel, or builds one from its owner's tree."""
    source, sdk = board.kernel and board.kernel.source, boards.described(SDK_BOARD).kernel
    if isinstance(source, Commit):
        return NXP if sdk and isinstance(sdk.source, Commit) and source.commit == sdk.source.commit else None
    return DEBIAN if source else None


def changes(moving: Iterable[Node], board_of: Callable[[str], Board]) -> list[str]:
    """A line for each kind of change. `board_of` gives the board that the release has under a name."""
    names: dict[tuple[str, Family, bool], list[str]] = {}
    for node in moving:
        try:
            board = board_of(node.board)
        except Failure:
            # A node of a board that the stack lacks gets no release bundle, which the rollout reports.
            continue
        if node.kernel_version and (wanted := _family(board)) and not wanted.runs_on(node):
            before = next((str(one) for one in (DEBIAN, NXP) if one.runs_on(node)), f"Linux {node.kernel_version}")
            names.setdefault((before, wanted, board.machine == "mono-gateway"), []).append(node.name)
    return [
        f"The kernel's family changes on {', '.join(nodes)}: from {before} to {wanted}."
        + (f" {_ON_A_MONO[wanted]} ({_DOCS})." if is_mono else "")
        for (before, wanted, is_mono), nodes in names.items()
    ]
