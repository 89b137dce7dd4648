"""Outside the checkout: a project from the wheel and one from a git URL, side by side. The tests run in this order."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from monok8s.model.versions import Version
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from support import runbook
from support.build import packaging
from support.lab.cluster import eventually_runs
from support.lab.workstation import ROOT, Workstation

pytestmark = pytest.mark.full


class Project(Workstation):
    """The page's commands, in an empty folder. Both projects have the stack `dev`, in one state folder."""

    def __init__(self, home, name, requirement):
        self.stack, self.checkout, self.state, self.transcript = "dev", home / name, home / "state", []
        self.checkout.mkdir()
        own = {"MONOK8S_STATE": str(self.state), "PULUMI_CREDENTIALS_PATH": str(home / "credentials")}
        # Compiling every module of Pulumi's SDKs would take a minute.
        self._bare = self.environment = packaging.unactivated() | own | {"PIP_COMPILE": "0"}
        self.requirement = requirement

    def start_as_documented(self):
        script = runbook.commands("how-to/start-a-project.md", "Start a project")
        script = script.replace("python3 ", f"{Path(sys.executable).resolve()} ").replace("SOURCE", '"$0"')
        # A run that was killed leaves its lab.
        script = script.replace("pulumi up", "monok8s lab remove\npulumi up --yes")
        output = self.logged("bash", "-ec", script, self.requirement)
        self.activate()
        return output

    def leftovers(self):
        label = f"--filter=label=io.monok8s.lab={self.checkout.name}-dev"
        kinds = (("ps", "--all"), ("network", "ls"), ("volume", "ls"))
        return [name for kind in kinds for name in self.run("docker", *kind, "--quiet", label).split()]

    def discard(self):
        if "PULUMI_HOME" in self.environment:
            self.attempt("monok8s", "lab", "remove")
            # The installation's programs and plugins are in the shared cache.
            shutil.rmtree(Path(self.environment["PULUMI_HOME"]).parent)


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    home = tmp_path_factory.mktemp("library")
    projects = {
        "wheel": Project(home, "test-from-wheel", str(packaging.wheel(home / "dist"))),
        "git": Project(home, "test-from-git", packaging.git_url(home / "repository")),
    }
    yield projects
    if not os.environ.get("KEEP_LAB"):
        for project in projects.values():
            project.discard()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_new_and_up_give_a_ready_node_on_the_checkouts_release(workstation, source):
    project = workstation[source]
    assert "warning: the s" not in project.start_as_documented()
    assert Path(shutil.which("monok8s", path=project.environment["PATH"])).is_relative_to(project.checkout)
    version = project.run("pulumi", "config", "get", "version").strip()
    eventually_runs(project, f"v{version}", cp1="A")
    assert project.device_status("cp1")["release"] == Recipe.of(Version.parse(version), ImageConfig()).id
    assert project.changes() == {}


def test_no_path_of_the_workstation_is_in_either_state(workstation):
    for project in workstation.values():
        state = json.dumps(json.loads(project.run("pulumi", "stack", "export", "--show-secrets"))["deployment"])
        assert "exec monok8s step flash" in state
        for path in (project.checkout.parent, ROOT, project.environment["MONOK8S_CACHE"], "../"):
            assert str(path) not in state


def test_each_project_reaches_its_own_cluster(workstation):
    for source, project in workstation.items():
        project.run("kubectl", "create", "configmap", "whose", f"--from-literal=source={source}")
        project.ssh("cp1", f"echo {source} > /var/whose")
    for source, project in workstation.items():
        assert project.get("configmap", "whose")["data"] == {"source": source}
        assert project.ssh("cp1", "cat /var/whose") == source


def test_destroying_one_leaves_the_other(workstation):
    gone, kept = workstation.values()
    assert gone.leftovers()
    gone.logged("pulumi", "destroy", "--yes", "--non-interactive")
    assert gone.leftovers() == []
    assert kept.get("configmap", "whose")["data"] == {"source": "git"}
    assert kept.changes() == {}
