"""A new kernel or device tree can leave a port that takes its address and carries nothing."""

import pytest

from monok8s.hardware import ports
from unit.node.board import put


@pytest.mark.parametrize(
    ("carrier", "received", "cause"),
    [
        ("1", "3", None),
        ("0", "3", "eth1 has no link"),
        # The attribute of a port that is down cannot be read.
        ("", "0", "eth1 has no link"),
        # A fixed link reports a carrier with no cable.
        ("1", "0", "eth1 has received nothing"),
    ],
)
def test_a_port_needs_a_link_and_a_packet(tmp_path, carrier, received, cause):
    put(put(tmp_path / "class/net/eth1", carrier=carrier) / "statistics", rx_packets=received)
    assert ports.unusable("eth1", tmp_path) == cause


def test_a_port_whose_driver_did_not_start_is_named(tmp_path):
    assert ports.unusable("eth1", tmp_path) == "there is no interface eth1"
