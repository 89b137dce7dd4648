"""`ctl virtual-ip`: the program of the service of that name."""

from monok8s.cli import shell
from monok8s.cluster import virtualip
from monok8s.config.sections import management
from monok8s.system.machine import Machine


def add_to(commands: shell.Commands) -> None:
    text = "for OpenRC: run keepalived"
    shell.add(commands, "virtual-ip", text, lambda _: virtualip.serve(management.in_force(Machine.this())))
