"""A scratch project on the real Pulumi engine, with the plugins under test.

Those are the offline ones, unless MONOK8S_COMMAND_PLUGIN or MONOK8S_DOCKER_PLUGIN names another binary.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tools import files
from tools.pulumi import plugins


def given_plugin(name):
    return os.environ.get(f"MONOK8S_{name.upper()}_PLUGIN")


def offline_only(name):
    return pytest.mark.skipif(bool(given_plugin(name)), reason=f"true of the offline {name} plugin alone")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def name_in(urn):
    return urn.rpartition("::")[2]


@dataclass
class Run:
    ok: bool
    text: str
    steps: dict[str, list[str]]
    progress: dict[str, list[str]]
    known: set[str]
    ran: list[str]
    state: dict[str, dict]

    def outputs(self, name):
        return self.state[name]["outputs"]


class Project:
    def __init__(self, folder):
        assert shutil.which("pulumi"), "run these tests with `make test`, or after `. ./activate`"
        self.folder = folder
        (folder / "backend").mkdir()
        runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
        (folder / "Pulumi.yaml").write_text(json.dumps({"name": "plugins", "runtime": runtime}))
        shutil.copy(Path(__file__).with_name("program.py"), folder / "__main__.py")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")} | {
            "PULUMI_HOME": str(folder / "home"),
            "PULUMI_BACKEND_URL": f"file://{folder}/backend",
            "PULUMI_CONFIG_PASSPHRASE": "test",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PULUMI_DEBUG_COMMANDS": "true",
            "MONOK8S_STATE": str(folder / "backend"),
        }
        for name in ("command", "docker"):
            self.use_plugin(name, given_plugin(name))
        self.pulumi("stack", "init", "test")

    def use_plugin(self, name, binary):
        binary = Path(binary).absolute() if binary else plugins.write_offline(name, self.folder / f"offline-{name}")
        files.link(plugins.path_in(self.folder / "home", name), binary)

    def pulumi(self, *arguments):
        return subprocess.check_output(["pulumi", *arguments], cwd=self.folder, env=self.env, text=True)

    def start(self, operation, resources=None):
        if resources is not None:
            (self.folder / "resources.json").write_text(json.dumps(resources))
        shutil.rmtree(self.folder / "known", ignore_errors=True)
        (self.folder / "known").mkdir()
        (self.folder / "ran").write_text("")
        options = [] if operation == "preview" else ["--yes", "--skip-preview"]
        command = ["pulumi", *operation.split(), *options, "--non-interactive", "--parallel=16", "--event-log=events"]
        with (self.folder / "display").open("w") as display:
            return subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=display, stderr=display)

    def finish(self, engine):
        try:
            engine.wait(120)
        finally:
            engine.kill()
        steps, progress = {}, {}
        for event in map(json.loads, (self.folder / "events").read_text().splitlines()):
            if step := event.get("resourcePreEvent"):
                steps.setdefault(name_in(step["metadata"]["urn"]), []).append(step["metadata"]["op"])
            if (line := event.get("diagnosticEvent")) and line.get("ephemeral"):
                text = line["message"].removeprefix("<{%reset%}>").removesuffix("<{%reset%}>\n").strip()
                progress.setdefault(name_in(line["urn"]), []).append(text)
        stored = json.loads(self.checkpoint())["checkpoint"].get("latest", {}).get("resources", [])
        return Run(
            ok=engine.returncode == 0,
            text=self.display(),
            steps=steps,
            progress=progress,
            known={path.name for path in (self.folder / "known").iterdir()},
            ran=(self.folder / "ran").read_text().split(),
            state={name_in(resource["urn"]): resource for resource in stored},
        )

    def run(self, operation, resources=None, *, ok=True):
        run = self.finish(self.start(operation, resources))
        assert run.ok == ok, run.text
        return run

    def display(self):
        return (self.folder / "display").read_text()

    def checkpoint(self):
        return (self.folder / "backend/.pulumi/stacks/plugins/test.json").read_text()
