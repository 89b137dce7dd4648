"""Further disks. tests/e2e/boot/test_qemu_node.py finds one by a real serial."""

import re

import pytest

from support.lab import formed
from support.lab.cluster import apply, eventually_runs
from support.lab.restores import power_cycle
from support.lab.workload import pod_on
from support.lab.workstation import eventually

pytestmark = pytest.mark.full
WORKER = {"role": "worker", "board": "lab"}


def restart(cluster):
    power_cycle(cluster, "w1")
    eventually_runs(cluster, f"v{formed.VERSION}", cp1="A", w1="A")


def pod_writes(cluster, name):
    pod = pod_on("w1", name, "busybox", "sh", "-c", f"echo {name} > /v/{name} && busybox sync")
    pod["spec"] |= {"restartPolicy": "Never", "volumes": [{"name": "v", "hostPath": {"path": "/var/mnt/media"}}]}
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", "mountPath": "/v"}]
    apply(cluster, pod)
    ended = eventually(lambda: re.fullmatch("Succeeded|Failed", cluster.get("pod", name)["status"]["phase"]), "it ends")
    return ended[0] == "Succeeded"


def test_a_volume_is_formatted_only_if_blank_or_named_and_outlasts_its_node(cluster):
    for serial in ("BLANK", "USED"):
        cluster.run("monok8s", "lab", "add-disk", "w1", serial)
    restart(cluster)
    cluster.ssh("w1", "mkfs.ext4 -q -L theirs /dev/labdisks/USED && sync")
    volumes = {"media": {"disk": "BLANK"}, "used": {"disk": "USED"}}
    cluster.configure(devices={"w1": WORKER | {"volumes": volumes}})
    refusal = cluster.up(fails=True)
    assert "(formats a blank disk, and mounts it at /var/mnt/media)" in refusal
    assert cluster.ssh("w1", "wipefs -niO LABEL /dev/labdisks/*") == "theirs"
    volumes["used"]["wipe"] = re.search(r"set volumes.used.wipe to (disk-\w+)", refusal)[1]
    cluster.configure(devices={"w1": WORKER | {"volumes": volumes}})
    cluster.up()
    assert pod_writes(cluster, "first")

    cluster.beside_disk("w1", "mv", "/disk/BLANK.disk", "/disk/unplugged")
    restart(cluster)
    assert "the disk of the volume media is missing" in cluster.run("monok8s", "status")
    assert not pod_writes(cluster, "second")

    cluster.beside_disk("w1", "mv", "/disk/unplugged", "/disk/BLANK.disk")
    cluster.configure(devices={"w1": WORKER | {"volumes": volumes, "generation": 2}})
    assert "formatting" not in cluster.up()
    assert cluster.ssh("w1", "ls /var/mnt/media").split() == ["first", "lost+found"]

    cluster.configure(devices={"w1": WORKER | {"generation": 2}})
    cluster.up()
    assert cluster.ssh("w1", "ls /var/mnt; mkdir /var/mnt/media 2>&1 || true").endswith("Operation not permitted")
