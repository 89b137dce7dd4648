"""`monok8s new`."""

from monok8s_pulumi.cli.commands import Commands


def add_to(top: Commands) -> None:
    pass
