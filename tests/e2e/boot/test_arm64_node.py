"""A `qemu-arm64` worker, with real U-Boot, the built kernel and Kubernetes compiled for it."""

import pytest

from monok8s_pulumi.config.checks import origin
from support.lab.cluster import eventually_runs
from support.lab.workload import start_service
from support.lab.workstation import is_ready, lab

# With empty caches, a kernel and Kubernetes are compiled first.
pytestmark = [pytest.mark.full, pytest.mark.timeout(7200)]


@pytest.fixture
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "arm64", origin.DEFAULT.bare)


def test_it_becomes_ready_and_its_pod_reaches_a_service_on_another_node(workstation):
    workstation.configure(devices={"w1": {"role": "worker", "board": "qemu-arm64"}})
    workstation.make("up")
    eventually_runs(workstation, str(origin.DEFAULT), cp1="A", w1="A")
    node = workstation.nodes()["w1"]
    assert is_ready(node)
    found = node["status"]["nodeInfo"]
    assert (found["architecture"], found["kubeletVersion"]) == ("arm64", str(origin.DEFAULT))
    assert found["containerRuntimeVersion"].startswith("containerd://2.")
    assert int(workstation.ssh("w1", "stat -c%s /sys/kernel/btf/vmlinux")) > 1_000_000
    start_service(workstation)
