from datetime import datetime

import pytest

from monok8s.model.nodes import Node, is_rolled_out, must_leave, was_recreated
from monok8s.model.policy import Requirement


@pytest.mark.parametrize(
    ("owner", "namespace", "phase", "leaves"),
    [
        ("ReplicaSet", "shop", "Running", True),
        ("StatefulSet", "kube-system", "Pending", True),
        ("Job", "shop", "Succeeded", False),
        ("DaemonSet", "shop", "Running", False),
        ("Node", "kube-system", "Running", False),
        (None, "shop", "Running", False),
        ("ReplicaSet", "monok8s-system", "Running", False),
    ],
)
def test_a_drain_evicts_only_pods_that_will_be_made_again_elsewhere(owner, namespace, phase, leaves):
    owners = [{"kind": "ConfigMap"}] + ([{"kind": owner, "controller": True}] if owner else [])
    pod = {"metadata": {"namespace": namespace, "ownerReferences": owners}, "status": {"phase": phase}}
    assert must_leave(pod) is leaves


@pytest.mark.parametrize(
    "counts",
    [
        ("replicas", "updatedReplicas", "availableReplicas"),
        ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"),
    ],
)
def test_a_workload_is_rolled_out_only_when_every_count_agrees(counts):
    workload = {"metadata": {"generation": 2}, "spec": {"replicas": 2}}
    status = dict.fromkeys(("observedGeneration", *counts), 2)
    assert is_rolled_out(workload | {"status": status})
    assert not is_rolled_out(workload)
    assert not any(is_rolled_out(workload | {"status": status | {count: 1}}) for count in status)


def test_a_node_that_has_only_just_registered_is_read():
    node = Node.of({"metadata": {"name": "a", "annotations": {"monok8s.io/release": "nonsense"}}})
    assert node == Node(name="a", release=None, ready=False)


@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        ("In", [True, False, False]),
        ("NotIn", [False, True, True]),
        ("Exists", [True, True, False]),
        ("DoesNotExist", [False, False, True]),
    ],
)
def test_a_selector_matches_as_in_kubernetes(operator, expected):
    requirement = Requirement(key="k", operator=operator, values=("v",))
    assert [requirement.matches(labels) for labels in ({"k": "v"}, {"k": "w"}, {})] == expected


@pytest.mark.parametrize(
    ("toleration", "created", "stays"),
    [
        ({"operator": "Exists"}, "12:00:00", True),
        ({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}, "12:00:09", True),
        ({"operator": "Exists"}, "11:59:59", False),
        ({"operator": "Exists", "effect": "NoExecute"}, "12:00:09", False),
    ],
)
def test_a_pod_that_tolerates_the_cordon_is_evicted_once(toleration, created, stays):
    pod = {"metadata": {"creationTimestamp": f"2026-01-01T{created}Z"}, "spec": {"tolerations": [toleration]}}
    assert was_recreated(pod, datetime.fromisoformat("2026-01-01T12:00:00.5Z")) is stays
