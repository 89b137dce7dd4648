"""`ctl finish-stage`, which `ctl hop stage` becomes once the images are imported."""

from monok8s.cli import shell
from monok8s.system.machine import Machine
from monok8s.upgrade.host import staged


def add_to(commands: shell.Commands) -> None:
    shell.add(commands, "finish-stage", "for `ctl hop stage`: pin the images", lambda _: staged.finish(Machine.this()))
