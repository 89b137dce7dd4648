import pytest

from monok8s_pulumi.config import parse_config
from unit.workstation.config.test_parse import raw, refusal


def boards(*addresses, **cluster):
    roles = ["control-plane"] + ["worker"] * len(addresses)
    devices = {
        f"n{index}": {"role": roles[index], "board": "mono-gateway", "address": address}
        for index, address in enumerate(addresses)
    }
    return raw({"version": "1.34.3", "devices": devices, "cluster": cluster})


@pytest.mark.parametrize(
    ("addresses", "blamed"),
    [
        (["192.0.2.10/24", "198.51.100.10/24"], "n1"),
        (["198.51.100.10/24", "192.0.2.10/24", "192.0.2.11/24"], "n0"),
        (["192.0.2.10/24", "192.0.2.200/25"], "n1"),
    ],
)
def test_the_bridge_refuses_boards_that_are_not_neighbours(addresses, blamed):
    (mistake,) = refusal(boards(*addresses)).mistakes
    assert mistake.path == f"devices.{blamed}.address"
    assert "is not on one link with" in mistake.cause


@pytest.mark.parametrize("cni", ["cilium", "none"])
def test_another_pod_network_may_span_subnets(cni):
    assert len(parse_config(boards("192.0.2.10/24", "198.51.100.10/24", cni=cni)).devices) == 2


def test_neighbours_may_differ_in_their_prefix_length():
    assert len(parse_config(boards("192.0.2.10/24", "192.0.2.11/25")).devices) == 2
