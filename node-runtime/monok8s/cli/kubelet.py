from monok8s.cli import shell
from monok8s.config import kubelet
from monok8s.system.machine import Machine


def add_to(commands: shell.Commands) -> None:
    shell.add(commands, "kubelet", "for OpenRC: become the kubelet", lambda _: kubelet.become_kubelet(Machine.this()))
