"""Our list against the real kubelet, which judges its gates and then exits for want of a configuration."""

import re
import subprocess

import pytest

from monok8s.config.rules import featuregates
from monok8s.model.versions import Version
from tools.testing import servers

pytestmark = pytest.mark.skipif(not servers.are_pinned(), reason="no kubelet is pinned for this processor")


@pytest.fixture
def kubelet(tmp_path):
    def kubelet(argument):
        command = [servers.program("kubeadm").with_name("kubelet"), f"--config={tmp_path}/missing", argument]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return result.stdout + result.stderr

    return kubelet


def test_we_refuse_exactly_the_gates_that_the_kubelet_does(kubelet):
    def refused(gates):
        said = kubelet("--feature-gates=" + ",".join(f"{name}={value}" for name, value in gates.items()))
        return set(re.findall(r"(?:unrecognized feature gate:|cannot set feature gate) (\w+)", said))

    version = Version.parse(kubelet("--version").split()[1])
    known = featuregates.known(version)
    assert {"MemoryQoS"} < set(re.findall(r"(\w+)=true\|false", kubelet("--help"))) <= known.keys()
    for value in (True, False):
        gates = dict.fromkeys(known, value)
        assert refused(gates) == {fault.place[-1] for fault in featuregates.faults(gates, version)}
    # It names only the first that it does not know.
    for name in featuregates.known(Version(1, version.minor - 1, 0)).keys() - known.keys():
        assert refused({name: True}) == {name}
