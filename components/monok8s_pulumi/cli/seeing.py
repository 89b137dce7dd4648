"""The commands that tell how a stack's devices are."""

from monok8s_pulumi.cli import status
from monok8s_pulumi.cli.commands import Commands, add


def add_to(top: Commands) -> None:
    add(top, "status", "show each device and the rollout", lambda stack, _: print(status.report(stack)))
