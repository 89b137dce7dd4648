"""The login on the serial console. sshd takes keys alone, whatever root's password is."""

from monok8s.base import files, paths
from monok8s.model import console
from monok8s.system.machine import Machine


def set_password(machine: Machine) -> None:
    """Like most of /etc it is kept in memory, so each boot starts with none."""
    shadow = console.with_password(paths.SHADOW.read_text(), machine.config.console_password_hash)
    files.write(paths.SHADOW, shadow, 0o600)
