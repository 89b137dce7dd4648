from ipaddress import IPv4Address, IPv4Network

import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.lab.addresses import free_address, free_subnet


@pytest.mark.parametrize(
    ("taken", "chosen"),
    [
        ([], "10.213.0.0/24"),
        (["10.213.0.128/25", "10.213.1.0/24"], "10.213.2.0/24"),
        (["10.0.0.0/8"], "172.27.0.0/24"),
        (["10.0.0.0/8", "172.16.0.0/12"], "192.168.192.0/24"),
    ],
)
def test_the_lab_keeps_clear_of_the_workstations_networks(taken, chosen):
    assert str(free_subnet(None, list(map(IPv4Network, taken)))) == chosen


def test_with_no_room_the_user_is_asked_for_addresses():
    with pytest.raises(Failure, match="give each lab device an `address`"):
        free_subnet(None, [IPv4Network("0.0.0.0/0")])


def test_a_wanted_subnet_is_given_or_refused_but_never_moved():
    wanted = IPv4Network("10.5.0.0/24")
    assert free_subnet(wanted, [IPv4Network("10.5.1.0/24")]) == wanted
    with pytest.raises(Failure, match=r"overlaps 10\.0\.0\.0/8"):
        free_subnet(wanted, [IPv4Network("10.0.0.0/8")])


def test_devices_fill_the_gaps_after_the_workstations_address_until_the_subnet_is_full():
    subnet, taken = IPv4Network("10.5.0.0/29"), {IPv4Address("10.5.0.3")}
    for expected in (2, 4, 5, 6):
        address = free_address(subnet, taken)
        assert str(address) == f"10.5.0.{expected}/29"
        taken.add(address.ip)
    with pytest.raises(Failure, match="is full"):
        free_address(subnet, taken)
