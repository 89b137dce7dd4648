"""The login on the serial console. sshd takes keys alone, whatever root's password is."""

from collections.abc import Iterator

from monok8s.base import files, paths
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.section import Section
from monok8s.model import console
from monok8s.system.machine import Machine


def _shadow(machine: Machine) -> str:
    return console.with_password(paths.SHADOW.read_text(), machine.config.console_password_hash)


def set_password(machine: Machine) -> None:
    """Sets root's password. Like most of /etc it is kept in memory, so each boot starts with none."""
    files.write(paths.SHADOW, _shadow(machine), 0o600)


class ConsolePassword(Section):
    keys = {"consolePasswordHash": None}

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        set_password(machine)

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterator[str]:
        if paths.SHADOW.read_text() != _shadow(machine):
            yield f"root's password in {paths.SHADOW} was changed"
