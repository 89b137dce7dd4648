"""Two control planes from cluster.env files share the key of their Secrets, and get new keys."""

import json
import os

import pytest

from monok8s_pulumi.workstation import cache
from support.lab.stackless import Stackless
from support.lab.workstation import eventually

pytestmark = pytest.mark.full
FIRST, SECOND, VIRTUAL = "10.214.78.10", "10.214.78.11", "10.214.78.100"


@pytest.fixture
def machine(tmp_path):
    made = Stackless(tmp_path, cache.directory() / "test-no-stack-planes/keys.json")
    yield made
    if not os.environ.get("KEEP_LAB"):
        made.discard()


def flash(machine, **settings):
    machine.logged("make", "cluster-config", *(f"MKS_{key}={value}" for key, value in settings.items()))
    machine.logged("monok8s", "flash")
    eventually(lambda: machine.device_status(settings["HOSTNAME"]).get("bootstrapped"), "it has booted")


def word(machine, address):
    read = ("kubectl", "get", "secret", "kept", "--output=jsonpath={.data.word}", f"--server=https://{address}:6443")
    return machine.run(*read)


def test_a_control_plane_that_joins_with_a_certificate_key_reads_the_secrets(machine):
    (machine.checkout / "build.env.work").write_text("BOARD=lab\nKUBE_VERSION=v1.33.4\n")
    machine.logged("monok8s", "keys", "new", str(machine.keys))
    flash(machine, HOSTNAME="cp1", MGMT_ADDRESS=f"{FIRST}/24")
    machine.ssh("cp1", "ctl", "endpoint", f"{VIRTUAL}:6443", f"--virtual-ip={VIRTUAL}")
    machine.logged("monok8s", "kubeconfig")
    agent = machine.get("daemonset", "monok8s-agent", "--namespace=monok8s-system")
    assert VIRTUAL in str(agent["spec"])
    machine.run("kubectl", "create", "secret", "generic", "kept", "--from-literal=word=a")
    machine.run("monok8s", "join-token")
    # kubeadm by itself would need a default route.
    key = json.loads(machine.ssh("cp1", "ctl invite --control-plane"))["certificateKey"]
    joining = {"CLUSTER_ROLE": "control-plane", "INIT_CONTROL_PLANE": "false", "CONTROL_PLANE_CERT_KEY": key}
    flash(machine, HOSTNAME="cp2", MGMT_ADDRESS=f"{SECOND}/24", VIRTUAL_IP=VIRTUAL, **joining)
    assert word(machine, SECOND) == "YQ=="

    before = machine.keys.read_bytes()
    machine.logged("monok8s", "keys", "rotate")
    machine.logged("monok8s", "etcd", "encrypt", "--rotate")
    assert (machine.keys.read_bytes() != before, word(machine, FIRST), word(machine, SECOND)) == (True, "YQ==", "YQ==")
