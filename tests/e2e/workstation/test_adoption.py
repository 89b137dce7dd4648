"""A lost state, with a real kubernetes plugin and API server, and no device.

MONOK8S_KUBERNETES_PLUGIN names another plugin than the set-up's.
"""

import os
from pathlib import Path

import pytest

import tools.testing.servers
from integration.api.client import UPGRADES
from integration.api.servers import Servers
from integration.components.engine import changes
from integration.plugins.harness import Project
from tools.pulumi import plugins

pytestmark = pytest.mark.full

PROGRAM = """
import json, pathlib, types
import pulumi
from monok8s.model import names
from monok8s_pulumi.config import ClusterConfig
from monok8s_pulumi.resources import objects

given = json.loads(pathlib.Path("resources.json").read_text())
access, endpoint = pulumi.Output.secret(given["kubeconfig"]), pulumi.Output.from_input("127.0.0.1:6443")
cluster = types.SimpleNamespace(join=None, config=ClusterConfig(), kubeconfig=access, endpoint=endpoint)
made = objects.ClusterObjects("objects", objects.ClusterObjectsArgs(cluster=cluster))
metadata = {"name": "monok8s", "namespace": names.NAMESPACE}
manifest = {"apiVersion": names.API_VERSION, "kind": "OSUpgrade", "metadata": metadata, "spec": given["spec"]}
own = pulumi.ComponentResource("test:index:Own", "own")
objects.KubernetesObject("upgrade", manifest, {}, own, made.adopting_provider, [made])
"""


@pytest.fixture
def servers(tmp_path_factory):
    if not tools.testing.servers.are_pinned():
        pytest.skip("tools/conda-pins.json has no kube-apiserver and etcd for this processor")
    started = Servers(tmp_path_factory.mktemp("servers"))
    try:
        started.start()
        yield started
    finally:
        started.stop()


def empty_state(folder, program):
    folder.mkdir()
    project = Project(folder)
    project.use_plugin("kubernetes", plugins.path_in(Path(os.environ["PULUMI_HOME"]), "kubernetes"))
    (folder / "__main__.py").write_text(program)
    return project


def test_a_new_state_adopts_the_objects_and_can_remove_what_the_lost_ones_set(servers, tmp_path):
    def given(**spec):
        return {"kubeconfig": servers.kubeconfig(), "spec": {"desiredVersion": "v1.34.3"} | spec}

    def live():
        with servers.client() as client:
            return client.get(f"{UPGRADES}/monok8s")

    first = empty_state(tmp_path / "first", PROGRAM)
    first.run("up", given(paused=True))
    before = live()
    # A program that asks for the user's provider moves monok8s's objects to another.
    (first.folder / "__main__.py").write_text(PROGRAM + "made.provider\n")
    assert "::objects-own::" in first.run("up").state["upgrade"]["provider"]
    assert changes(first.run("preview")) == {}

    for name in ("second", "third"):
        project = empty_state(tmp_path / name, PROGRAM)
        assert "warning" not in project.run("up", given(paused=True)).text
        assert (live()["metadata"]["uid"], live()["spec"]) == (before["metadata"]["uid"], before["spec"])

    assert changes(project.run("up", given())) == {"upgrade": ["update"]}
    assert not live()["spec"].get("paused")
