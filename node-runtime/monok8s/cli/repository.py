"""`ctl repository`: the program of the service `depot`."""

from monok8s.cli import shell
from monok8s.release import server as repository_server


def add_to(commands: shell.Commands) -> None:
    text = "for OpenRC: serve this node's releases"
    shell.add(commands, "repository", text, lambda _: repository_server.serve(), timed=True)
