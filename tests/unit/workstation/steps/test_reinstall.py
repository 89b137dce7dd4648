"""A running device whose generation was raised."""

import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.build import bundles
from monok8s_pulumi.steps import flash


def reinstall(fake, name, **changes):
    planes = tuple(plane.host for plane in fake.planes())
    return flash.flash(fake[name].order(generation=2, reinstalls=True, control_planes=planes, **changes))


@pytest.mark.parametrize("protocol", [0, 1])
def test_a_worker_leaves_its_cluster_before_it_is_erased_and_may_come_back(fake, protocol):
    fake.form("cp1", "w1", protocol=protocol)
    fake.running_pods = {"web": "w1"}
    assert reinstall(fake, "w1").install == "new"
    assert fake.done == ["cordon w1", "evict web", "retire w1", "delete w1", "rescue w1", "flash w1"]


def test_a_control_plane_leaves_etcd_first(fake):
    fake.form("cp1", "cp2", "cp3")
    reinstall(fake, "cp1")
    assert fake.done == ["cordon cp1", "etcd-remove cp1 on cp2", "retire cp1", "delete cp1", "rescue cp1", "flash cp1"]


@pytest.mark.parametrize(
    ("planes", "words"), [(["cp1"], "no control plane would hold"), (["cp1", "cp2", "cp3"], "with cp3 down")]
)
def test_a_control_plane_that_etcd_cannot_spare_is_left_alone(fake, planes, words):
    fake.form(*planes)
    for name in planes[2:]:
        fake[name].system = "off"
    with pytest.raises(Failure, match=words):
        reinstall(fake, "cp1")
    assert fake.done == []


def test_a_member_of_etcd_without_a_node_refuses_by_itself(fake):
    fake.form("cp1")
    del fake.listed["cp1"]
    with pytest.raises(Failure, match="cp1: it holds etcd's data"):
        reinstall(fake, "cp1")
    assert fake.done == []


def test_nothing_is_touched_if_the_release_cannot_be_built(fake, monkeypatch):
    def fail(*_):
        raise Failure("the build has failed")

    fake.form("cp1", "w1")
    monkeypatch.setattr(bundles, "ensure", fail)
    with pytest.raises(Failure, match="the build has failed"):
        reinstall(fake, "w1")
    assert fake.done == []


def test_one_that_was_cut_short_after_the_node_was_deleted_is_finished(fake):
    fake.form("cp1", "w1")
    fake["w1"].refuses = ("rescue",)
    with pytest.raises(Failure, match="rescue has failed"):
        reinstall(fake, "w1")
    fake["w1"].refuses = ()
    reinstall(fake, "w1")
    assert fake.done == ["cordon w1", "retire w1", "delete w1", "rescue w1", "flash w1"]
