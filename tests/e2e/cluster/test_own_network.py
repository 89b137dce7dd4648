"""A cluster with `cni: none`, and then a network of the user's. The tests run in this order."""

import json

import pytest

from monok8s.system.rules import network
from support.lab.cluster import eventually_runs, rollout
from support.lab.workstation import eventually, is_ready, lab

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "own-network", "1.33.4")


def test_up_finishes_and_says_that_the_node_waits_for_a_network(workstation):
    workstation.configure(cluster={"cni": "none"}, devices={"w1": None})
    assert "cp1 waits for a pod network" in workstation.make("up")
    assert not is_ready(workstation.nodes()["cp1"])
    assert rollout(workstation)["reason"] == "NoNetwork"
    assert workstation.ssh("cp1", "find /etc/cni -type f") == ""
    # kube-proxy has rules for the pod subnet too, in chains of its own.
    assert "10.244.0.0/16" not in workstation.ssh("cp1", "iptables --wait --table nat --list-rules POSTROUTING")


def test_the_mounts_that_cilium_needs_are_there(workstation):
    listing = workstation.ssh("cp1", "findmnt --json --list --output=TARGET,FSTYPE,PROPAGATION")
    mounts = {mount["target"]: mount for mount in json.loads(listing)["filesystems"]}
    for place in ("/sys", "/sys/fs/bpf", "/run", "/var"):
        assert "shared" in mounts[place]["propagation"], place
    assert mounts["/sys/fs/bpf"]["fstype"] == "bpf"
    workstation.ssh("cp1", "test -x /opt/cni/bin/portmap -a -d /lib/modules && cp /usr/bin/true /opt/cni/bin/mine")


def test_the_users_file_makes_the_node_ready_and_outlives_a_boot(workstation):
    own = network.bridge_cni(workstation.nodes()["cp1"]["spec"]["podCIDR"], 1500) | {"name": "mine"}
    write = "mkdir -p /etc/cni/net.d && cat > /etc/cni/net.d/mine.conflist && sync"
    workstation.run("monok8s", "ssh", "cp1", "--", write, stdin=json.dumps(own))
    eventually_runs(workstation, "v1.33.4", cp1="A")
    eventually(lambda: rollout(workstation).get("reason") == "Complete", "the rollout goes on")
    assert "waits for a pod network" not in workstation.up()

    workstation.run("monok8s", "lab", "power-off", "cp1")
    workstation.run("monok8s", "lab", "power-on", "cp1")
    eventually(lambda: workstation.device_status("cp1").get("bootstrapped"), "cp1 is back")
    assert workstation.ssh("cp1", "/opt/cni/bin/mine && ls /etc/cni/net.d") == "mine.conflist"


def test_another_network_is_refused(workstation):
    workstation.configure(cluster={"cni": "bridge"})
    assert "cp1 was flashed for none" in workstation.logged("pulumi", "preview", "--non-interactive", fails=True)
