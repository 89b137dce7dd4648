from ipaddress import IPv4Interface

import pytest

from monok8s_pulumi.lab import lab


@pytest.mark.parametrize("board", ["lab", "qemu"])
def test_an_engine_with_selinux_does_not_confine_a_device(board, monkeypatch):
    monkeypatch.setattr(lab.qemu, "succeeds", lambda *_: True)
    arguments = lab._create_arguments(board, IPv4Interface("192.0.2.10/24"), "firmware")
    # What follows the image goes to the container, and not to Docker.
    assert "--security-opt=label=disable" in arguments[: arguments.index("firmware")]
