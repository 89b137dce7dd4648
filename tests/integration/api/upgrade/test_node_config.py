"""The MonoKSConfig that each agent publishes, and the control gate."""

import copy

import pytest
from msgspec.structs import replace

from integration.api import manifests
from integration.api.client import CONFIGS, collection
from integration.api.cluster import WRITES
from monok8s.model import crds, names
from monok8s.model.initreport import InitReport
from monok8s.model.nodeconfig import NodeConfig
from monok8s.upgrade import publisher

TOKEN, CERT_KEY = "abcdef." + "0" * 16, "1" * 64
CONFIG = NodeConfig(node_name="cp1", bootstrap_token=TOKEN, control_plane_cert_key=CERT_KEY, node_labels={"a": "b"})
FAILED = InitReport(phase="Failed", applied_steps=("hostname",), failure="step 2 (address): no link", config=CONFIG)


@pytest.fixture(autouse=True)
def look_at_every_turn(monkeypatch):
    monkeypatch.setattr(publisher, "_REFRESH_EVERY", 0)


def published(cluster, report):
    cluster["cp1"].init_report = report
    cluster.let_run(cluster["cp1"].loop)
    return cluster.admin.list(CONFIGS).get("cp1")


def writes(cluster):
    return [(r.verb, r.resource) for r in cluster.requests() if r.verb in WRITES and r.resource.startswith("monoks")]


def true(found):
    return [condition["type"] for condition in found["status"]["conditions"] if condition["status"] == "True"]


def test_the_report_is_published_without_secrets_and_only_when_it_changes(cluster):
    cluster.add("cp1")
    assert published(cluster, None) is None
    found = published(cluster, FAILED)
    assert (found["spec"]["nodeLabels"], found["status"]["appliedSteps"]) == ({"a": "b"}, ["hostname"])
    assert (found["status"]["phase"], found["status"]["message"], true(found)) == (
        "Failed",
        FAILED.failure,
        ["Degraded"],
    )
    assert not [secret for secret in (TOKEN, CERT_KEY) if secret in str(found)]
    assert found["metadata"]["ownerReferences"][0]["uid"] == cluster.admin.get(cluster["cp1"].path)["metadata"]["uid"]

    cluster["cp1"].start_agent()
    assert published(cluster, FAILED) == found
    assert writes(cluster) == [("create", "monoksconfigs"), ("patch", "monoksconfigs/status")]

    found = published(cluster, InitReport(phase="Succeeded", config=replace(CONFIG, node_labels={})))
    assert (found["spec"]["nodeLabels"], found["status"]["message"], true(found)) == ({}, "", ["Ready"])
    assert found["status"]["observedGeneration"] == found["metadata"]["generation"] == 2


def test_a_users_own_object_keeps_its_spec(cluster):
    cluster.add("cp1")
    cluster.create(
        manifests.manifest(names.API_VERSION, "MonoKSConfig", "cp1", names.NAMESPACE, spec={"clusterName": "own"})
    )
    found = published(cluster, FAILED)
    assert (found["spec"], found["status"]["phase"]) == ({"clusterName": "own"}, "Failed")


@pytest.fixture
def older(cluster):
    """Changes one of the installed objects for this test."""
    undo = []

    def change(manifest, part, value):
        undo.append((f"{collection(manifest)}/{manifest['metadata']['name']}", {part: manifest[part]}))
        cluster.admin.patch(undo[-1][0], {part: value})

    yield change
    for path, patch in undo:
        cluster.admin.patch(path, patch)


def test_an_upgrade_goes_through_under_the_roles_of_3631a2f(cluster, older):
    cluster.expects_refusals = True
    later = ("validatingwebhook", "mutatingwebhook", "services", "certificatesigningrequests", "signers")
    for role in (manifest for manifest in manifests.CONTROLLER if "rules" in manifest):
        older(role, "rules", [rule for rule in role["rules"] if not rule["resources"][0].startswith(later)])
    cluster.start("cp1", "w1")
    cluster.run(manifests.pod("web", "cp1"))
    cluster.upgrade()
    cluster.finish()
    cluster.until(lambda: cluster["w1"].routes == {"10.244.1.0/24": "127.0.0.1"})


def test_an_older_crd_is_given_what_it_takes_once(cluster, older, caplog):
    crd = crds.definitions()[0]
    spec = copy.deepcopy(crd["spec"])
    del spec["versions"][0]["subresources"]
    del spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["skipImageCheck"]
    older(crd, "spec", spec)
    probe = manifests.manifest(
        names.API_VERSION, "MonoKSConfig", "probe", names.NAMESPACE, spec={"skipImageCheck": True}
    )
    cluster.until(lambda: not cluster.admin.ask("POST", CONFIGS, probe, dryRun="All")["spec"])
    cluster.add("cp1")
    published(cluster, FAILED)
    assert published(cluster, FAILED)["spec"]["nodeName"] == "cp1"
    assert [write for write in writes(cluster) if write[1] == "monoksconfigs"] == [("create", "monoksconfigs")]
    assert (cluster["cp1"].loop.failures, "ctl create crds" in caplog.text) == (0, True)


def test_behind_the_gate_the_agent_reports_and_starts_nothing(cluster):
    cluster.start("cp1")
    node = cluster["cp1"]
    node.host = replace(node.host, bootstrapped=False)
    cluster.upgrade()
    assert "control gate" in cluster.reports("cp1", "Staging")["message"]
    assert (published(cluster, InitReport(phase="Running"))["status"]["phase"], node.tasks) == ("Running", [])
    node.host = replace(node.host, bootstrapped=True)
    cluster.finish()
