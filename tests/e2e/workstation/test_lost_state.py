"""docs/how-to/recover-a-lost-state.md, as it is written, on a running cluster. The tests run in this order."""

import os
import shutil
from pathlib import Path

import pytest

from support import runbook
from support.build import packaging
from support.lab.cluster import boot_ids, eventually_runs
from support.lab.workstation import Workstation
from tools.pulumi import plugins

pytestmark = pytest.mark.full


def follow(workstation, heading):
    return workstation.logged("bash", "-ec", runbook.commands("how-to/recover-a-lost-state.md", heading))


def new_workstation(folder, **variables):
    """The page is for the stack `dev`, so it is the project's name that keeps this lab apart from the developer's."""
    machine = Workstation(folder, "dev")
    kept = ("MONOK8S_STATE", "PULUMI_CREDENTIALS_PATH", "DOCKER_HOST")
    own = {name: machine.environment[name] for name in kept if name in machine.environment}
    machine._bare = machine.environment = packaging.unactivated() | own | variables
    project = machine.checkout / "Pulumi.yaml"
    project.write_text(project.read_text().replace("name: monok8s", "name: test-lost-state"))
    machine.stack_file.write_text(
        'config:\n  test-lost-state:version: "1.33.4"\n'
        "  test-lost-state:devices:\n    cp1: {role: control-plane, board: lab}\n"
    )
    return machine


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    machine = new_workstation(tmp_path_factory.mktemp("first"))
    # A run that was killed leaves its lab.
    machine.make("down")
    yield machine
    if not os.environ.get("KEEP_LAB"):
        machine.discard()


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    """Its cache is empty. It is handed the plugins, one of which takes minutes to build."""
    folder, home = tmp_path_factory.mktemp("second"), Path(os.environ["PULUMI_HOME"])
    given = {
        f"MONOK8S_{name.upper()}_PLUGIN": str(plugins.path_in(home, name).resolve())
        for name in ("command", "docker", "kubernetes")
    }
    given["PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"] = "true"
    yield new_workstation(folder / "deeper", MONOK8S_CACHE=str(folder / "cache"), **given)
    shutil.rmtree(folder / "cache", ignore_errors=True)


def test_a_second_checkout_with_an_empty_cache_previews_no_change(first, workstation):
    first.make("up")
    first.run("kubectl", "create", "configmap", "kept", "--from-literal=written=before")
    shutil.copytree(first.state, workstation.state)
    shutil.copy(first.stack_file, workstation.stack_file)
    assert not Path(workstation.environment["MONOK8S_CACHE"]).exists()
    assert "unchanged" in follow(workstation, "Another workstation")
    workstation.activate()
    eventually_runs(workstation, "v1.33.4", cp1="A")


def test_it_upgrades_the_cluster(workstation):
    workstation.run("pulumi", "config", "set", "version", "1.34.3")
    workstation.run("pulumi", "config", "set", "--path", "upgrade.flashProfile", "fast")
    workstation.up()
    eventually_runs(workstation, "v1.34.3", cp1="B")


def identities(workstation):
    listed = workstation.get("osupgrades,daemonsets,deployments", "--namespace=monok8s-system")["items"]
    return {item["metadata"]["uid"]: item["metadata"]["generation"] for item in listed}


def test_exported_keys_take_the_cluster_back_with_no_flash_and_no_reboot(workstation):
    follow(workstation, "Before it happens")
    before = boot_ids(workstation), identities(workstation)
    shutil.rmtree(workstation.state)
    Path(workstation.environment["KUBECONFIG"]).unlink()
    workstation.environment = workstation._bare
    output = follow(workstation, "Take the cluster back")
    assert "Made the stack dev" in output
    assert "flashing" not in output
    workstation.activate()
    assert (boot_ids(workstation), identities(workstation)) == before
    assert workstation.get("configmap", "kept")["data"] == {"written": "before"}
    assert workstation.changes() == {}


def test_a_setting_of_the_lost_state_can_be_removed(workstation):
    def spec():
        return workstation.get("osupgrade", "monok8s", "--namespace=monok8s-system")["spec"]

    assert spec()["flashProfile"] == "fast"
    workstation.run("pulumi", "config", "rm", "upgrade")
    workstation.up()
    assert spec().get("flashProfile") != "fast"
