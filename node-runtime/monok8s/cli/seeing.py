"""The commands that tell how a node is."""

import argparse

from monok8s.cli import shell
from monok8s.host import report


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    text = "print this node's disk space, wear, heat, certificates, etcd members and backups as JSON"
    command = commands.add_parser("report", help=text, description=text)
    command.set_defaults(action=lambda _: shell.answer(report.current()))
