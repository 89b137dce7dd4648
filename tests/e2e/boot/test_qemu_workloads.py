"""What pods get from a board's own kernel, which a `lab` device cannot show. The tests run in this order."""

from ipaddress import IPv4Interface

import pytest

from monok8s_pulumi.build import builder, docker
from support.lab import workstation as workstations
from support.lab.cluster import apply
from support.lab.restores import power_cycle
from support.lab.workload import pod_on
from support.lab.workstation import ROOT, eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]
HOST = {"kernelModules": ["iscsi_tcp"], "services": {"iscsid": {"command": ["/usr/sbin/iscsid", "-f"]}}}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from workstations.lab(tmp_path_factory, "workloads", "1.34.0")


@pytest.fixture(scope="module")
def server(workstation):
    """The address of the storage server, on the lab's network."""
    image, lab = "localhost/monok8s-test-storage", f"monok8s-{workstation.stack}"
    builder.ensure()
    context = ROOT / "tests/support/lab/storage-server"
    docker.build(f"--build-arg=BUILDER={builder.IMAGE}", "--network=host", f"--tag={image}", context)
    address = str(IPv4Interface(docker.inspect("network", lab)["IPAM"]["Config"][0]["Subnet"]).network[-9])
    options = (f"--network={lab}", f"--ip={address}", f"--label=io.monok8s.lab={lab}")
    container = docker.call("run", "--detach", *options, image).strip()
    yield address
    docker.call("rm", "--force", container)


def runs(workstation, name, volume, line):
    """What a pod on w1 prints, with the volume at /v."""
    pod = pod_on("w1", name, "busybox", "sh", "-ec", line)
    pod["spec"] |= {"restartPolicy": "Never", "volumes": [{"name": "v"} | volume]}
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": "/v"}]
    apply(workstation, pod)
    try:
        workstation.run("kubectl", "wait", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=150s", f"pod/{name}")
        return workstation.run("kubectl", "logs", name)
    finally:
        print(workstation.run("kubectl", "events", f"--for=pod/{name}"))
        workstation.run("kubectl", "delete", "pod", name)


def keeps_a_file(workstation, volume):
    """Returns the volume's line of /proc/mounts."""
    runs(workstation, "writer", volume, "echo kept > /v/file; busybox sync")
    eventually(lambda: not workstation.ssh("w1", "grep -E 'io~nfs|io/iscsi' /proc/mounts; true"), "it is unmounted")
    said, mount = runs(
        workstation, "reader", volume, "busybox cat /v/file; busybox grep ' /v ' /proc/mounts"
    ).splitlines()
    assert said == "kept"
    return mount.split()


def test_a_node_with_the_storage_drivers_packages_joins(workstation):
    devices = {"w1": {"role": "worker", "board": "qemu", "host": HOST}}
    workstation.configure(devices=devices, image={"packages": ["nfs-common", "open-iscsi", "xfsprogs"]})
    workstation.make("up")
    name = workstation.ssh("w1", "cat /etc/iscsi/initiatorname.iscsi")
    assert name.endswith(":" + workstation.ssh("w1", "cat /etc/machine-id"))
    assert "ID_FS_TYPE=ext4" in workstation.ssh("w1", "udevadm info --export-db")


def test_a_pod_mounts_an_nfs_export(workstation, server):
    volume = {"nfs": {"server": server, "path": "/share"}}
    assert keeps_a_file(workstation, volume)[:3] == [f"{server}:/share", "/v", "nfs4"]


def test_a_pod_mounts_an_iscsi_disk(workstation, server):
    volume = {"iscsi": {"targetPortal": server, "iqn": "iqn.2026-01.test:disk", "lun": 1, "fsType": "xfs"}}
    assert keeps_a_file(workstation, volume)[:3] == ["/dev/sda", "/v", "xfs"]


def test_the_other_drivers_load(workstation):
    workstation.ssh("w1", "modprobe --all rbd ceph dm_crypt && test -c /dev/net/tun")
    assert "wireguard" in workstation.ssh("w1", "ip link add wg type wireguard && ip -details link show wg")


def test_a_network_policy_holds_between_two_pods_and_after_a_power_cut(workstation):
    serve = ("busybox", "httpd", "-f", "-h", "/etc")
    apply(workstation, *(pod_on("w1", name, *serve) for name in ("open", "closed", "client")))
    spec = {"podSelector": {"matchLabels": {"app": "closed"}}}
    head = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "closed"}}
    apply(workstation, head | {"spec": spec})

    def answers(pod):
        url = f"http://{workstation.get('pod', pod)['status'].get('podIP')}/hostname"
        fetch = ("busybox", "timeout", "5", "busybox", "wget", "-qO-", url)
        return workstation.attempt("kubectl", "exec", "client", "--", *fetch).stdout.strip() == pod

    for cut in (False, True):
        if cut:
            power_cycle(workstation, "w1")
            eventually(
                lambda: workstation.get("pod/closed")["status"]["containerStatuses"][0]["restartCount"], "it runs", 900
            )
        workstation.run("kubectl", "wait", "--for=condition=Ready", "--timeout=300s", "pods", "--all")
        eventually(lambda: answers("open"), "the pod without a policy answers")
        assert not answers("closed")
    workstation.run("kubectl", "delete", "networkpolicy", "closed")
    eventually(lambda: answers("closed"), "it answers without its policy", 60)
