"""The real program on the real engine, in a checkout of its own. Steps, Docker and the cluster are stood in for."""

import http.server
import json
import os
import shlex
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import yaml

from integration.components.mocked import KEYS_TEXT
from integration.plugins.harness import Project
from monok8s.model import names
from monok8s_pulumi.workstation import sources
from tools import files

HERE = Path(__file__).parent
DEVICES = {"cp1": {"role": "control-plane", "board": "lab"}, "w1": {"role": "worker", "board": "lab"}}


class NodeList(http.server.BaseHTTPRequestHandler):
    """An API that lists `DEVICES` on its server's `release`, and is away while that is None.

    The server's `nodes` replace parts of a Node, or delete it with None. It does not know the paths in `unserved`,
    and lacks the objects at those in `deleted`. Its `others` are the objects of other kinds, by plural.
    """

    def do_GET(self):
        if not self.server.release:
            return
        if any(part in self.path for part in self.server.unserved):
            self.send_response(404)
            self.end_headers()
            self.wfile.write(b"404 page not found")
            return
        if any(part in self.path for part in ("/osupgrades/", *self.server.deleted)):
            self.answer(404, {"kind": "Status", "code": 404, "message": "not found"})
            return
        if not self.path.startswith("/api/v1/nodes"):
            kind = self.path.partition("?")[0].rpartition("/")[2]
            self.answer(200, {"metadata": {}, "items": self.server.others.get(kind, [])})
            return
        annotations = {names.RELEASE_ANNOTATION: self.server.release}
        nodes = []
        for name, device in DEVICES.items():
            labels = {names.NODE_CONTROL_LABEL: "true", f"node-role.kubernetes.io/{device['role']}": ""}
            labels[names.STACK_LABEL] = json.loads(KEYS_TEXT)["stackId"]
            labels |= {names.GENERATION_LABEL: "1", names.BOARD_LABEL: self.server.board}
            metadata = {"name": name, "labels": labels, "annotations": annotations}
            ready, info = {"type": "Ready", "status": "True"}, {"kernelVersion": self.server.kernel}
            node = {"metadata": metadata, "status": {"conditions": [ready], "nodeInfo": info}}
            if (change := self.server.nodes.get(name, {})) is not None:
                nodes.append(node | change)
        self.answer(200, {"metadata": {}, "items": nodes})

    def answer(self, code, body):
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        """Nothing."""


def reset(server):
    server.release, server.nodes, server.others = None, {}, {}
    server.unserved = server.deleted = ()
    server.board, server.kernel = "lab", ""


class Checkout(Project):
    def __init__(self, folder, api_port):
        super().__init__(folder)
        for name in ("components", *sources.BUILD_DIRECTORIES):
            shutil.copytree(sources.ROOT / name, folder / name, symlinks=True)
        for name in ("__main__.py", ".dockerignore"):
            shutil.copy(sources.ROOT / name, folder)
        for name, command in {
            "monok8s": [sys.executable, "-P", str(HERE / "canned_steps.py")],
            "kubernetes": [sys.executable, "-P", str(HERE / "kubernetes_plugin.py"), version("pulumi-kubernetes")],
            "docker": ["echo"],
            "ssh": [sys.executable, "-IS", str(HERE / "canned_ssh.py")],
        }.items():
            files.write(folder / "bin" / name, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', 0o755)
        self.use_plugin("kubernetes", folder / "bin/kubernetes")
        # Pulumi's own docker plugin would go to a real engine.
        self.use_plugin("docker", None)
        self.env |= {
            "PATH": f"{folder / 'bin'}{os.pathsep}{self.env['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, (folder / "components", folder / "node-runtime", sources.ROOT))),
            "API_PORT": str(api_port),
        }
        self.settings = folder / "Pulumi.test.yaml"
        self.state = folder / "backend/.pulumi/stacks/plugins/test.json"

    def configure(self, **changes):
        """None removes a key."""
        settings = yaml.safe_load(self.settings.read_text())
        config = settings.get("config", {}) | {f"plugins:{key}": value for key, value in changes.items()}
        kept = {key: value for key, value in config.items() if value is not None}
        self.settings.write_text(yaml.safe_dump(settings | {"config": kept}))


def changes(run):
    return {name: steps for name, steps in run.steps.items() if set(steps) != {"same"}}
