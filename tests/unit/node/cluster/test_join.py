"""What a worker does with its cluster's welcome."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import join, tokens
from monok8s.cluster.rules.join import ClusterFacts
from monok8s.cluster.rules.membership import Enrolment
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.nodes import EXTERNAL_LABEL, Node
from monok8s.model.versions import Version
from monok8s.system.machine import own_config
from monok8s.system.rules.network import awaits_cluster_settings

LABELS = {EXTERNAL_LABEL: "true", names.STACK_LABEL: "ours"}
GUEST = NodeConfig(cluster_role="worker", node_labels=LABELS)
WELCOME = ClusterFacts(
    version="v1.33.1-vendor.2", pod_subnet="172.20.0.0/16", service_subnet="172.21.0.0/20", domain="x"
)
GIVEN = Enrolment(endpoint="theirs:6443", token="abcdef.0123456789abcdef")


def machine(config):
    return SimpleNamespace(config=config, release=SimpleNamespace(version=Version.parse("1.33.4")))


@pytest.fixture(autouse=True)
def flashed(monkeypatch, tmp_path):
    for name in ("CLUSTER_ENV", "ENROLMENT"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    paths.CLUSTER_ENV.write_text(clusterenv.render(GUEST))
    files.save(paths.ENROLMENT, GIVEN)


def test_a_guest_keeps_what_its_cluster_has_decided():
    assert awaits_cluster_settings(GUEST) and join.adopt_settings(machine(GUEST), WELCOME, "theirs:6443")
    decided = {"pod_subnet": "172.20.0.0/16", "service_subnet": "172.21.0.0/20", "cluster_domain": "x"}
    assert own_config() == replace(GUEST, api_server_endpoint="theirs:6443", **decided)
    assert not awaits_cluster_settings(own_config()) and not join.adopt_settings(
        machine(own_config()), WELCOME, "theirs:6443"
    )


def test_any_other_worker_keeps_its_own_file():
    assert not join.adopt_settings(machine(replace(GUEST, node_labels={})), WELCOME, "theirs:6443")
    assert own_config() == GUEST


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": "v1.32.9"}, r"v1\.33\.4 is ahead of the cluster's API server.*1\.32 or earlier"),
        ({"existing_node": Node(name="monok8s", ready=False)}, "has a Node monok8s that is not this stack's"),
        ({"service_subnet": "10.0.0.0/16"}, "service subnet 10.0.0.0/16 overlaps this node's network"),
        ({"pod_subnet": ""}, "set `cluster.cni` to none"),
    ],
)
def test_a_guest_that_does_not_fit_is_refused_and_waits_for_the_next_word(monkeypatch, changes, cause):
    monkeypatch.setattr(tokens, "check", lambda *_: replace(WELCOME, **changes))
    with pytest.raises(Failure, match=cause):
        join.check_cluster(machine(GUEST), GIVEN)
    assert not paths.ENROLMENT.exists()


def test_its_own_earlier_node_and_a_later_patch_are_no_obstacle(monkeypatch):
    welcome = replace(WELCOME, existing_node=Node(name="monok8s", labels=LABELS))
    monkeypatch.setattr(tokens, "check", lambda *_: welcome)
    assert join.check_cluster(machine(GUEST), GIVEN) == welcome
    assert paths.ENROLMENT.exists()
