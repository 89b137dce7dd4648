"""The commands that tell how a node is."""

from monok8s.cli import shell
from monok8s.observe import report


def add_to(commands: shell.Commands) -> None:
    text = "print this node's disk space, wear, heat, certificates, etcd members and backups as JSON"
    shell.add(commands, "report", text, lambda _: shell.answer(report.current()))
