"""The preview's check of etcd's patch before its next minor."""

from types import SimpleNamespace

import pytest

from monok8s.base.errors import Failure
from monok8s.model import minors, names
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId, Version
from monok8s.upgrade.rules.plan import plan
from monok8s_pulumi.preview import etcdcheck


def check(version, **running):
    """`running` has each control plane's version of Kubernetes and of etcd."""
    nodes = [
        Node(name=name, labels={names.CONTROL_PLANE_LABEL: ""}, release=ReleaseId(Version.parse(own), "a" * 8))
        for name, (own, _) in running.items()
    ]
    pods = [
        {"spec": {"nodeName": name, "containers": [{"image": f"example.com:5000/etcd:{etcd}-0"}]}}
        for name, (_, etcd) in running.items()
    ]
    available = [ReleaseId(one, "b" * 8) for one in (minor.patch for minor in minors.ALL)]
    hops = plan(nodes, list(running), ReleaseId(Version.parse(version), "b" * 8), available)
    assert hops
    etcdcheck.require_ready(SimpleNamespace(read=lambda *_, **__: {"items": pods}), hops, nodes)


OLD, READY = ("1.33.6", "3.5.24"), ("1.33.6", "3.5.26")


@pytest.mark.parametrize("version", ["1.34.3", "1.35.3"])
def test_one_member_that_is_too_old_stops_the_next_minor(version):
    with pytest.raises(
        Failure, match=r"cp2 runs etcd 3\.5\.24, and several members need 3\.5\.26 or later before 3\.6; "
    ):
        check(version, cp1=READY, cp2=OLD, cp3=READY)


def test_etcd_3_7_has_a_lowest_patch_of_its_own():
    ready = ("1.36.5", "3.6.11")
    check("1.37.3", cp1=ready, cp2=ready, cp3=ready)
    with pytest.raises(Failure, match=r"cp2 runs etcd 3\.6\.8, and several members need 3\.6\.11 or later before 3\.7"):
        check("1.37.3", cp1=ready, cp2=("1.36.5", "3.6.8"), cp3=ready)


@pytest.mark.parametrize(
    ("version", "running"),
    [
        ("1.34.3", [READY] * 3),
        ("1.33.6", [OLD] * 3),
        ("1.34.3", [OLD]),
        ("1.34.3", [("1.32.3", "3.5.16")] * 3),
        ("1.34.3", [("1.34.3", "3.6.5"), OLD, OLD]),
        ("1.35.3", [("1.34.0", "3.6.4")] * 3),
    ],
    ids=["ready", "the-fix", "one-member", "stops-on-the-way", "already-begun", "same-minor"],
)
def test_what_may_go_ahead(version, running):
    check(version, **{f"cp{number}": one for number, one in enumerate(running, 1)})
