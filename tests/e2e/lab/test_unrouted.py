"""A lab whose addresses the workstation cannot reach, as under Docker Desktop. A routing rule forbids them."""

import socket
import subprocess

import pytest

from support.lab import workstation as workstations
from support.lab.cluster import eventually_runs

pytestmark = pytest.mark.full
SUBNET = "10.214.19.0/24"
PLANE = {"role": "control-plane", "board": "lab", "address": "10.214.19.2/24"}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    rule = ("iif", "lo", "to", SUBNET, "prohibit")
    subprocess.run(["ip", "rule", "add", *rule], check=True)
    try:
        yield from workstations.lab(tmp_path_factory, "unrouted", "1.33.4")
    finally:
        subprocess.run(["ip", "rule", "del", *rule], check=True)


def test_it_forms_is_upgraded_and_leaves_nothing(workstation):
    workstation.configure(devices={"cp1": PLANE})
    workstation.make("up")
    eventually_runs(workstation, "v1.33.4", cp1="A", w1="A")
    with pytest.raises(PermissionError):
        socket.create_connection(("10.214.19.2", 22), 3)
    workstation.configure(version="1.34.3")
    workstation.up()
    eventually_runs(workstation, "v1.34.3", cp1="B", w1="B")
    assert workstation.changes() == {}
    assert "unreachable" not in workstation.logged("monok8s", "status")
    workstation.make("down")
    for kind in ("container", "network"):
        assert workstation.attempt("docker", kind, "inspect", "monok8s-test-unrouted._gateway").returncode
    assert workstation.leftovers() == []
