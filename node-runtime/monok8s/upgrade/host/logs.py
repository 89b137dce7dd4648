"""Collects the last log lines of a failed trial for the node's status, since the node may be hard to reach."""

import itertools
import os
import re
from pathlib import Path

from monok8s.base import paths
from monok8s.base.process import masked

_LINES = 6
_WIDTH = 300
_READ = 32 * 1024
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_STATIC_PODS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
_PODS = {name: f"kube-system_{name}-*" for name in _STATIC_PODS} | {
    "agent": "*_monok8s-agent-*",
    "the pod network": "kube-system_kube-proxy-*",
}


def _tail(file: Path, label: str) -> list[str]:
    try:
        with file.open("rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _READ))
            text = stream.read().decode(errors="replace")
    except OSError:
        return []
    # A colour's code would hide the start of a token from the mask.
    plain = masked(_COLOUR.sub("", text)).expandtabs(1)
    lines = ("".join(filter(str.isprintable, line)).strip() for line in plain.split("\n"))
    # A service that keeps exiting says the same each time.
    distinct = [line for line, _ in itertools.groupby(filter(None, lines))]
    return [f"{label}: {line[:_WIDTH]}" for line in distinct[-_LINES:]]


def of_trial(suspect: str) -> tuple[str, ...]:
    own = paths.TRIAL_LOGS
    lines = _tail(own / "bootstrap.log", "bootstrap.log") or _tail(own / "boot.log", "boot.log")
    if suspect in _PODS:
        runs = sorted(paths.POD_LOGS.glob(f"{_PODS[suspect]}/*/*.log"), key=lambda file: file.lstat().st_mtime)
        if runs and (pod_lines := _tail(runs[-1], suspect)):
            return (*lines, *pod_lines)
    # A pod that has no log was never started, and the kubelet knows why.
    service = "sshd" if suspect == "sshd" else "kubelet"
    return (*lines, *(_tail(own / f"{service}.log", f"{service}.log") if suspect else ()))
