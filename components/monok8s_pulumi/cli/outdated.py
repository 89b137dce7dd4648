"""`monok8s outdated`: lists the pinned versions that have newer ones."""

import typing

from monok8s.base.errors import Failure
from monok8s.cli import shell
from monok8s_pulumi.build.fetch import newer, pins
from monok8s_pulumi.cli.commands import Arguments, Commands, add_stackless
from monok8s_pulumi.workstation.table import aligned

_SOURCES = typing.get_args(pins.Source)


def _print(report: newer.Report) -> None:
    rows = [[one.file, one.name, one.pinned, one.same_minor or "-", one.newest] for one in report.outdated]
    if rows:
        print(*aligned([["FILE", "PIN", "PINNED", "SAME MINOR", "NEWEST"], *rows]), "", sep="\n")
    print(f"{len(rows)} outdated, {report.current} current")
    for silent in report.unanswered:
        about = ", ".join(silent.names) if len(silent.names) < 4 else f"{len(silent.names)} packages"
        print(f"No answer from {silent.source} about {about}: {silent.why}")


def _outdated(arguments: Arguments) -> None:
    wanted = [pin for pin in pins.listed() if pin.source in (arguments.only or _SOURCES)]
    report = newer.report(wanted, arguments.conda_channel)
    (shell.answer if arguments.json else _print)(report)
    if silent := sorted({one.source for one in report.unanswered}):
        raise Failure(
            f"the list is incomplete, since {' and '.join(silent)} did not answer; "
            "check the network and that client's settings, or choose the sources with --only"
        )


def add_to(top: Commands) -> None:
    text = "list the pinned versions that have newer ones"
    command = add_stackless(top, "outdated", text, _outdated)
    command.add_argument("--json", action="store_true", help="print it as JSON")
    command.add_argument(
        "--only", action="append", type=str.lower, choices=_SOURCES, help="ask this source alone; repeatable"
    )
    command.add_argument("--conda-channel", default="conda-forge", metavar="URL", help="a mirror of conda-forge")
