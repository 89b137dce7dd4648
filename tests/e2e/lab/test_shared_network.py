"""Two labs on one network, on the real engine. No device is switched on."""

from ipaddress import IPv4Interface

import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.build import builder, docker
from monok8s_pulumi.lab.lab import Lab

pytestmark = pytest.mark.full
HOST, GUEST = Lab("monok8s-test-shared-host"), Lab("monok8s-test-shared-guest")


@pytest.fixture
def subnet(monkeypatch):
    builder.ensure()
    monkeypatch.setattr("monok8s_pulumi.lab.lab._create_arguments", lambda *_: [builder.IMAGE, "never-run"])
    yield HOST.create_network(None, [], builder.IMAGE)
    for lab in (GUEST, HOST):
        lab.remove()


def add(lab, name, subnet=None, address=""):
    return IPv4Interface(lab.create_device(name, address, (), builder.IMAGE, subnet=subnet)).ip


def test_each_lab_keeps_off_the_others_addresses(subnet):
    assert GUEST.network_to_join(f"{add(HOST, 'cp1')}:6443", None) == subnet
    assert add(GUEST, "w1", subnet) == subnet[-2]
    assert add(GUEST, "w2", subnet, f"{subnet[3]}/24") == subnet[3]
    assert add(HOST, "w1") == subnet[4]
    with pytest.raises(Failure, match="is not a free address"):
        add(GUEST, "w3", subnet, f"{subnet[2]}/24")


def test_an_endpoint_in_no_lab_is_unreachable(subnet):
    with pytest.raises(Failure, match=f"unreachable from a lab.*{HOST.name} has {subnet}"):
        GUEST.network_to_join("api.theirs.test:6443", None)


@pytest.mark.parametrize(("first", "last"), [(HOST, GUEST), (GUEST, HOST)], ids=["host-first", "guest-first"])
def test_the_last_lab_to_go_takes_the_network_with_it(subnet, first, last):
    add(HOST, "cp1")
    add(GUEST, "w1", subnet)
    first.remove()
    assert docker.inspect("network", HOST.name) and last.devices() and not first.devices()
    last.remove()
    assert not docker.inspect("network", HOST.name)
