from types import SimpleNamespace

import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.operations import power
from unit.workstation.fakes import KEYS


@pytest.fixture
def stack(fake):
    fake.form("cp1", "cp2", "cp3", "w1")
    fake.running_pods = {"web": "w1"}
    return SimpleNamespace(
        kubeconfig="",
        devices={name: device.flashed for name, device in fake.devices.items()},
        client=lambda name: NodeClient(KEYS, fake[name].host),
        lab=SimpleNamespace(devices=list),
    )


def test_each_device_is_drained_and_back_before_the_next(fake, stack):
    assert list(power.reboot(stack, ["w1", "cp1", "w1"], force=False)) == ["w1", "cp1"]
    assert fake.done == ["cordon w1", "evict web", "reboot w1", "cordon cp1", "reboot cp1"]


def test_a_device_that_cannot_be_drained_stays_up_and_is_uncordoned_unless_forced(fake, stack):
    fake.budget_allows = False
    with pytest.raises(Failure, match="w1 stays up: the drain of w1 gave up after 300 s: pod default/web"):
        list(power.reboot(stack, ["w1"], force=False))
    list(power.reboot(stack, ["w1"], force=True))
    assert fake.done == ["cordon w1", "uncordon w1", "reboot w1"]


def test_workers_go_off_first_and_etcd_keeps_its_quorum(fake, stack):
    with pytest.raises(Failure, match="cp2 stays up: etcd would lose its quorum"):
        list(power.shut_down(stack, ["cp1", "cp2", "w1"], force=False))
    assert fake.done == ["cordon w1", "evict web", "poweroff w1", "cordon cp1", "poweroff cp1"]
