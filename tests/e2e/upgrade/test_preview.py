"""The preview of an upgrade that would fail."""

import pytest

from support.lab.cluster import eventually_runs
from support.lab.workstation import eventually

pytestmark = pytest.mark.full
BETA = "admissionregistration.k8s.io/v1beta1"
MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
SERVE_BETA = rf"sed -i 's|^    - kube-apiserver$|&\n    - --runtime-config={BETA}=true|' {MANIFEST}"


def test_an_api_in_use_is_refused_until_a_reboot_and_a_full_disk_is_named(lone_cluster):
    workstation = lone_cluster
    workstation.ssh("cp1", SERVE_BETA)
    use = ("kubectl", "get", f"--raw=/apis/{BETA}/validatingadmissionpolicies")
    eventually(lambda: workstation.attempt(*use).returncode == 0, "a client has used the beta API")
    workstation.configure(version="1.34.3")
    refusal = workstation.logged("pulumi", "preview", "--non-interactive", fails=True)
    assert f"1.34 removes the API {BETA} validatingadmissionpolicies, which a client has used on cp1" in refusal

    workstation.run("monok8s", "reboot", "cp1")
    eventually_runs(workstation, "v1.33.4", cp1="A")
    output = workstation.preview()
    assert "Nodes will reboot" in output and "could not check" not in output and "MiB free" not in output

    # Above the kubelet's limit for evictions, and below what an upgrade needs.
    total, _, free = map(int, workstation.ssh("cp1", "df -Pk /data").splitlines()[1].split()[1:4])
    workstation.ssh("cp1", f"fallocate -l {free - total * 18 // 100}K /var/filler")
    assert "MiB free on its data partition, and its upgrade needs about" in workstation.preview()
