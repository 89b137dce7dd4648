"""`monok8s reboot` and `monok8s shutdown`."""

from monok8s_pulumi.cli.commands import Arguments, Commands, add
from monok8s_pulumi.operations import power
from monok8s_pulumi.operations.stack import Stack


def _reboot(stack: Stack, arguments: Arguments) -> None:
    for name in power.reboot(stack, arguments.names, force=arguments.force):
        print(f"{name} is back")


def _shutdown(stack: Stack, arguments: Arguments) -> None:
    for name in power.shut_down(stack, arguments.names, force=arguments.force):
        print(f"{name} is going off, and takes pods again once it has been switched on")


def add_to(top: Commands) -> None:
    for name, text, action in (
        ("reboot", "drain and reboot devices, one after the other", _reboot),
        ("shutdown", "drain devices and switch them off", _shutdown),
    ):
        command = add(top, name, text, action)
        command.add_argument("names", nargs="+", metavar="NAME")
        command.add_argument("--force", action="store_true", help="do not drain, and do not look at etcd's quorum")
