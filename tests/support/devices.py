"""A device in a folder. Its shell is this machine's, which sees the node's paths below that folder."""

import shlex
import subprocess

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.config import nodespec, rendering
from unit.node.rig import move_paths


def move_node(monkeypatch, root):
    move_paths(monkeypatch, root)
    monkeypatch.setattr(nodespec, "STORED", paths.STATE / "settings.json")
    monkeypatch.setattr(nodespec, "RUNNING", paths.RUN / "settings.json")
    monkeypatch.setattr(rendering, "PROVIDER_CONFIG", root / "etc/monok8s/credential-providers.json")


def run(connection, *command, **_):
    result = subprocess.run(["sh", "-c", shlex.join(command)], capture_output=True)
    if result.returncode:
        raise Failure(f"{connection.host.name}: {result.stderr.decode().strip()}")
    return result.stdout
