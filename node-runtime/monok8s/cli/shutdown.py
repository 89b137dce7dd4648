"""`ctl stop-pods`, which runs as the node shuts down."""

from monok8s.cli import shell
from monok8s.init import shutdown


def add_to(commands: shell.Commands) -> None:
    text = "for the shutdown script: stop the kubelet, and give each pod its grace period"
    shell.add(commands, "stop-pods", text, lambda _: shutdown.stop_pods(), timed=True)
