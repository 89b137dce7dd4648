"""A scratch checkout with its own home, cache and state. Pulumi is real; nothing is fetched and no engine is asked."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tools import files, places

LAB = "# my note\nconfig:\n  monok8s:devices:\n    w1: {role: worker, board: lab}\n"
PROGRAM = "import pulumi\npulumi.export('key', pulumi.Output.secret('kept'))\n"


class Checkout:
    def __init__(self, folder):
        self.root, self.home = folder / "a checkout", folder / "home"
        self.cache, self.state = self.home / ".cache/monok8s", self.home / ".local/share/monok8s"
        self.stack_file = self.root / "Pulumi.dev.yaml"
        shutil.copytree(places.ROOT / "tools", self.root / "tools")
        for name in ("activate", "Pulumi.yaml"):
            shutil.copy(places.ROOT / name, self.root)
        self.stack_file.write_text(LAB)
        (self.root / "__main__.py").write_text(PROGRAM)
        for pins in ("conda-pins.json", "vendor-pins.json"):
            (self.root / "tools" / pins).write_text("{}")
        (self.root / ".venv").symlink_to(sys.prefix)
        (self.cache / "checkouts" / f"{self.root.name}-{places.fingerprint(str(self.root))}/venv").mkdir(parents=True)
        files.write(self.cache / "plugins/download-failed", "")
        self.program("pulumi", f'exec {shlex.quote(shutil.which("pulumi"))} "$@"')
        for name in ("monok8s", "docker", "kubectl", "ssh", "ssh-keygen", "plugin"):
            self.program(name, f'echo {name} "$@" >> "$HOME/calls"')
        self.env = {
            "HOME": str(self.home),
            "USER": "tester",
            "PATH": f"{self.home}/bin:{os.defpath}",
            "MONOK8S_ENGINE_NAME": "monok8s-engine-that-is-never-made",
            "MONOK8S_KUBERNETES_PLUGIN": str(self.home / "bin/plugin"),
        }

    def program(self, name, script):
        files.write(self.home / "bin" / name, f"#!/bin/sh\n{script}\n", 0o755)

    def calls(self):
        return [line for line in (self.home / "calls").read_text().splitlines() if line.startswith("monok8s")]

    def shell(self, script, *, shell="sh", ok=True):
        script = f'tools() {{ .venv/bin/python -m tools "$@"; }}; set -eu; {script}'
        result = subprocess.run([shell, "-c", script], cwd=self.root, env=self.env, capture_output=True, text=True)
        assert (result.returncode == 0) == ok, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    def activated(self, script=". ./activate", shell="sh"):
        """The environment that `script` leaves."""
        return dict(line.split("=", 1) for line in self.shell(f"{script}; env", shell=shell).stdout.splitlines())


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path.resolve())
