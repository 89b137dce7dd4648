"""What a node's own system gives its pods: limits, time to stop, and what the overlay has set."""

import json
from ipaddress import IPv4Interface
from pathlib import Path

import pytest

from support.build.authority import authority
from support.lab.cluster import apply, eventually_runs
from support.lab.formed import VERSION
from support.lab.overlays import lay_over
from support.lab.workstation import IMAGE, eventually, is_ready

pytestmark = pytest.mark.full
NOTES = "/var/lib/shutdown-notes"
# It needs ten seconds, and then looks whether etcd still listens.
SLOW = """
import signal, socket, time
def note(line):
    print(line, file=open("/notes/all", "a"), flush=True)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
signal.sigwait({signal.SIGTERM})
note("signalled")
time.sleep(10)
socket.create_connection(("127.0.0.1", 2379))
note("finished")
"""


def host_sysctls():
    names = ("fs/inotify/max_user_instances", "fs/aio-max-nr", "kernel/pid_max", "vm/max_map_count")
    return {name: Path("/proc/sys", name).read_text() for name in names}


def test_a_daemon_sets_pod_has_its_limits_and_its_grace_at_a_reboot(lone_cluster):
    cluster = lone_cluster
    container = {"name": "slow", "image": IMAGE, "command": ["python3", "-c", SLOW]}
    container["volumeMounts"] = [{"name": "notes", "mountPath": "/notes"}]
    container["lifecycle"] = {"preStop": {"exec": {"command": ["busybox", "sh", "-c", "echo hook >> /notes/all"]}}}
    pod = {"hostNetwork": True, "terminationGracePeriodSeconds": 60, "containers": [container]}
    pod["volumes"] = [{"name": "notes", "hostPath": {"path": NOTES, "type": "DirectoryOrCreate"}}]
    labels = {"app": "slow"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    apply(cluster, {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "slow"}, "spec": spec})
    eventually(lambda: any(map(is_ready, cluster.get("pods").get("items", []))), "the pod runs", 120)

    # The node starts from Linux's own limit, and not from the engine's.
    assert cluster.ssh("cp1", "grep 'open files' /proc/1/limits").split()[3] == "1024"
    limits = cluster.run("kubectl", "exec", "daemonset/slow", "--", "busybox", "grep", "open files", "/proc/1/limits")
    soft, hard = map(int, limits.split()[3:5])
    assert soft == hard > 4096
    assert cluster.ssh("cp1", "cat /proc/sys/fs/inotify/max_user_instances") == "8192"
    status = cluster.nodes()["cp1"]["status"]
    capacity, allocatable = (int(status[key]["memory"].removesuffix("Ki")) for key in ("capacity", "allocatable"))
    assert capacity - allocatable == (384 + 100) << 10
    assert not cluster.device_status("cp1").get("notInForce")

    cluster.logged("monok8s", "reboot", "cp1")
    log = cluster.ssh("cp1", "cat /var/log/monok8s/previous/shutdown.log")
    assert cluster.ssh("cp1", f"cat {NOTES}/all").split() == ["hook", "signalled", "finished"], log
    assert "the pods have stopped" in log and "warning" not in log


def test_a_slot_has_no_address_of_the_engines(lone_cluster):
    def addresses():
        links = json.loads(cluster.at_console("cp1", "ip -json -4 address show dev eth0") or "[]")
        return [f"{found['local']}/{found['prefixlen']}" for link in links for found in link["addr_info"]]

    cluster = lone_cluster
    (engines,) = map(IPv4Interface, addresses())
    other = f"{engines.network[200]}/{engines.network.prefixlen}"
    cluster.ssh("cp1", f"cd /opt/monok8s/config; touch bootstrap.hold; echo MKS_MGMT_ADDRESS={other} >> cluster.env")
    cluster.run("monok8s", "lab", "power-off", "cp1")
    cluster.run("monok8s", "lab", "power-on", "cp1")
    eventually(lambda: other in addresses(), "it has its configured address", 120)
    assert addresses() == [other]


def test_the_overlays_sysctls_and_ca_take_effect_and_the_host_is_left_alone(lone_cluster):
    cluster, before = lone_cluster, host_sysctls()
    sysctls = "net.ipv4.tcp_keepalive_time = 601\nfs.inotify.max_user_instances = 9001\nvm.max_map_count = 262145\n"
    overlay = {"etc/sysctl.d/90-x.conf": sysctls, "etc/modules-load.d/x.conf": "no_such_module\n"}
    lay_over(cluster, overlay | {"usr/local/share/ca-certificates/x.crt": authority("our own CA")})
    cluster.up()
    eventually_runs(cluster, f"v{VERSION}", cp1="B")
    found = cluster.ssh("cp1", "sysctl -n net.ipv4.tcp_keepalive_time fs.inotify.max_user_instances")
    assert (found.split(), host_sysctls()) == (["601", "9001"], before)
    trusted = "import ssl; print(ssl.create_default_context().get_ca_certs())"
    assert "our own CA" in cluster.run("monok8s", "ssh", "cp1", "--", "python3", "-", stdin=trusted)
    status = cluster.run("monok8s", "status")
    assert "the sysctl vm.max_map_count is not set, since a lab device" in status
    assert "the module no_such_module is not loaded" in status
