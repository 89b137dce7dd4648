"""The gate's order, with each part stood in for by the answers that it gives in turn."""

from types import SimpleNamespace

import pytest

from monok8s.addons.cilium.addon import Cilium
from monok8s.base import files, paths, retry
from monok8s.cluster import apiserver, kubeadm
from monok8s.etcd import client as etcd
from monok8s.hardware import ports
from monok8s.system import services
from monok8s.upgrade.host import components, journal, pod_network_check, trial
from unit.node.rig import move_paths


@pytest.fixture
def gate(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    files.write(paths.AGENT_SEEN, "")
    seen = []
    monkeypatch.setattr(retry.time, "sleep", lambda _: None)
    monkeypatch.setattr(journal, "at", lambda _: True)
    monkeypatch.setattr(journal, "update", lambda detail, suspect: seen.append(suspect))
    monkeypatch.setattr(services, "restart", lambda name: seen.append(f"restart {name}"))
    monkeypatch.setattr(trial, "_use_the_watch", lambda *_: None)
    parts = {
        "port": (ports, "unusable"),
        "sshd": (trial, "_sshd_missing"),
        "kubelet": (trial, "_kubelet_missing"),
        "etcd": (etcd, "unready"),
        "api": (apiserver, "unready"),
        "node": (trial, "_node_missing"),
        "cilium": (Cilium, "unready"),
        "network": (pod_network_check.PodNetwork, "missing"),
        "components": (components.Watch, "missing"),
    }
    monkeypatch.setattr(components, "_Component", lambda _, name: SimpleNamespace(elects=False))

    def run(control_plane=True, **answers):
        for name, part in parts.items():
            left = iter(answers.get(name, ()))
            monkeypatch.setattr(*part, lambda *_, left=left: next(left, None))
        trial.gate(SimpleNamespace(interface="eth1", config=SimpleNamespace(is_control_plane=control_plane)))
        return seen

    return run


def test_a_kubelet_that_has_not_noticed_its_api_server_is_started_again_once(gate):
    silent = [trial._UNREPORTED] * 5
    assert gate(api=["not ready"] * 5, node=silent) == ["kube-apiserver", "restart kubelet", "Node"]


def test_one_that_has_reported_is_left_alone(gate):
    assert gate(node=["it is not Ready"] * 5) == ["Node"]


def test_so_is_a_workers(gate):
    assert gate(control_plane=False, node=[trial._UNREPORTED] * 5) == ["Node"]


def test_it_waits_for_the_pod_network_and_on_a_control_plane_for_both_components(gate):
    answers = ["down", None, None, "down"]
    assert gate(network=["down"], components=answers) == [*components.NAMES, "the pod network"]


def test_a_worker_waits_for_its_pod_network_and_for_no_component(gate):
    assert gate(control_plane=False, network=["down"], components=["down"]) == ["the pod network"]


def test_a_control_plane_that_reaches_only_itself_is_held(gate):
    assert gate(port=["eth1 has no link"] * 5) == ["the management port"]


def test_a_part_that_fails_while_a_later_one_is_awaited_holds_the_gate(gate):
    assert gate(etcd=[None, None, "down"], node=["it is not Ready"] * 5) == ["Node", "etcd"]


def test_the_pod_network_is_tried_during_the_watch_once_the_node_is_ready(monkeypatch):
    done, node, network = [], iter(["it is not Ready"]), iter(["down"])
    monkeypatch.setattr(retry.time, "sleep", lambda _: None)
    monkeypatch.setattr(kubeadm, "upgrade_roles", lambda _: done.append("roles"))
    monkeypatch.setattr(trial, "_node_missing", lambda _: done.append("Node") or next(node, None))
    trial._use_the_watch(None, SimpleNamespace(missing=lambda: done.append("network") or next(network, None)))
    assert done == ["roles", "Node", "Node", "network", "Node", "network"]
