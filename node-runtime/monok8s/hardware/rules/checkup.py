"""The results of `ctl check`, and the checks that a person must do by hand."""

from typing import Literal

from monok8s.base.documents import Document, Record
from monok8s.model.board import Board


class Finding(Record, frozen=True, kw_only=True):
    name: str
    outcome: Literal["ok", "failed", "not applicable"]
    detail: str


class Checkup(Document, frozen=True, kw_only=True):
    findings: tuple[Finding, ...]
    by_hand: tuple[str, ...]

    @property
    def failed(self) -> bool:
        return any(finding.outcome == "failed" for finding in self.findings)

    def text(self) -> str:
        width = max(len(finding.name) for finding in self.findings)
        lines = [f"{finding.outcome:14}  {finding.name:{width}}  {finding.detail}" for finding in self.findings]
        if self.by_hand:
            lines += ["", "These need a person:", *(f"- {task}" for task in self.by_hand)]
        return "\n".join(lines)


def by_hand(board: Board) -> tuple[str, ...]:
    if board.emulator:
        return ()
    is_pc = board.is_generic and not board.firmware_on_disk
    tasks = {
        "Ports: move a cable through every port, and see here that the port named for that place receives. "
        "An SFP+ port may show a link with no cable.": bool(board.hardware.ports),
        "Watchdog reset: drain the node and run `sync; echo > /dev/watchdog` on it. "
        "That resets it, with no shutdown, within about two minutes.": board.hardware.watchdog,
        "Power cut: pull the plug during an upgrade. The device must come back in its old or its new release.": True,
        "Power failure: in the firmware's settings, have the machine switch itself on when power returns. "
        "Then pull the plug, with no stick in it, and see that it comes back by itself.": is_pc,
        "USB boot: start the installer from a stick made by `monok8s media usb`.": not board.firmware_on_disk,
    }
    return tuple(task for task, applies in tasks.items() if applies)
