import random

import pytest

from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId
from monok8s.upgrade.rules.plan import MAX_WORKER_JUMP, plan


def release(version):
    return ReleaseId.parse(version if "+" in version else f"{version}+00000000")


PINNED = [release(version) for version in ("1.32.3", "1.33.4", "1.33.1", "1.34.0", "1.34.3")]
MANY = [release(f"1.{minor}.{patch}") for minor in range(28, 38) for patch in (0, 1)]


def node(name, version):
    labels = {names.CONTROL_PLANE_LABEL: ""} if name.startswith("cp") else {}
    if "foreign" in name:
        return Node(name=name, labels=labels, kubelet_version=version)
    return Node(name=name, labels=labels, release=release(version))


def hops(target, *, only=None, available=PINNED, **versions):
    nodes = [node(name, version) for name, version in versions.items()]
    selected = only or [node.name for node in nodes if node.release]
    return [(hop.node, hop.to.version.bare) for hop in plan(nodes, selected, release(target), available)]


def test_two_minors_take_the_control_plane_two_hops_and_the_worker_one():
    assert hops("1.34.3", a="1.32.3", cp="1.32.3") == [("cp", "1.33.4"), ("cp", "1.34.3"), ("a", "1.34.3")]


def test_nodes_on_the_target_stay_and_another_build_or_an_older_patch_is_a_hop():
    assert hops("1.34.0", cp="1.34.0", a="1.34.0+11111111", b="1.34.3") == [("a", "1.34.0"), ("b", "1.34.0")]


def test_a_worker_stops_only_where_it_would_lag_four_minors():
    found = hops("1.32.0", cp="1.28.0", w="1.28.0", available=MANY)
    assert found[2:] == [("cp", "1.31.1"), ("w", "1.30.1"), ("cp", "1.32.0"), ("w", "1.32.0")]


def test_a_worker_three_minors_behind_takes_two_hops():
    assert hops("1.33.0", cp="1.33.0", w="1.30.0", available=MANY) == [("w", "1.31.1"), ("w", "1.33.0")]


def test_a_worker_follows_a_foreign_control_plane_up_to_its_minor():
    assert hops("1.34.3", cp_foreign="v1.34.1+k3s1", foreign="v1.30.0", w="1.33.4") == [("w", "1.34.3")]


@pytest.mark.parametrize(
    ("target", "cluster", "message"),
    [
        ("1.33.4", {"cp": "1.34.0", "w": "1.33.4"}, "cp has committed v1.34.0"),
        ("1.33.4", {"cp": "1.34.0", "w": "1.32.3", "only": ["w"]}, "cp has committed v1.34.0"),
        ("1.33.4", {"cp": "1.33.4", "w": "1.34.0"}, "w has committed v1.34.0"),
        ("1.34.3", {"cp": "1.33.4", "w": "1.33.4", "only": ["w"]}, "control plane cp would stay"),
        ("1.34.3", {"cp": "1.33.4", "w": "1.30.0", "only": ["cp"]}, "w would lag more than 3"),
        ("1.34.3", {"cp": "1.32.3", "available": PINNED[3:]}, "no release of 1.33"),
        ("1.34.3", {"cp_foreign": "v1.33.9-eks-1", "w": "1.33.4"}, "cp_foreign runs v1.33.9"),
        ("1.34.3", {"cp": "1.33.4", "foreign": "v1.30.2"}, "foreign runs v1.30.2"),
    ],
)
def test_a_plan_that_would_break_skew_is_refused(target, cluster, message):
    with pytest.raises(Failure, match=message):
        hops(target, **cluster)


def test_no_step_of_any_plan_breaks_skew():
    noise, planned = random.Random(1), 0
    for _ in range(600):
        base = noise.randint(31, 33)
        minors = {f"cp{n}": base + noise.randint(0, 1) for n in range(noise.randint(1, 3))}
        planes = list(minors)
        low, high = min(minors.values()), max(minors.values())
        minors |= {f"w{n}": noise.randint(high - 3, low) for n in range(noise.randint(0, 3))}
        nodes = [node(name, f"1.{minor}.{noise.randint(0, 1)}") for name, minor in minors.items()]
        target = release(f"1.{noise.randint(high, 37)}.{noise.randint(0, 1)}")
        selected = {name for name in minors if noise.random() < 0.9}
        leader = noise.choice(planes)
        try:
            steps = plan(nodes, selected, target, MANY, etcd_leaders=[leader])
        except Failure:
            assert selected != minors.keys()
            continue
        at = {node.name: node.release for node in nodes}
        for hop in steps:
            assert hop.node in selected and hop.source == at[hop.node]
            assert 0 <= hop.to.version.minor - minors[hop.node] <= (1 if hop.node in planes else MAX_WORKER_JUMP)
            at[hop.node], minors[hop.node] = hop.to, hop.to.version.minor
            servers = [minors[name] for name in planes]
            assert max(servers) - min(servers) <= 1
            assert all(max(servers) - 3 <= minors[name] <= min(servers) for name in minors if name not in planes)
        assert all(at[name] == target for name in selected)
        # A leader that is a minor behind the others may have to go before them.
        for stop in {hop.to for hop in steps} if low == high else ():
            assert leader not in [hop.node for hop in steps if hop.to == stop and hop.node in planes][:-1]
        planned += bool(steps)
    assert planned > 300
