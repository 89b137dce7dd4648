"""Upgrades with something in their way."""

import functools
import json
import random
import re
import tarfile
from datetime import datetime, timedelta
from ipaddress import IPv4Interface
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from monok8s.base import documents, units
from monok8s.model import names
from monok8s_pulumi.build.bundles import sign
from monok8s_pulumi.workstation.keys import StackKeys
from support.bundles import flipped, make_bundle
from support.depot import serving, stored_file
from support.lab.cluster import apply, assert_cluster_runs, boot_ids, cordoned, eventually_runs, progress, rollout
from support.lab.workstation import eventually, is_ready, lab

pytestmark = pytest.mark.full
OURS = "--namespace=monok8s-system"
PRELOAD_SIZE = 24 * units.MIB


@pytest.fixture
def blank(tmp_path_factory):
    yield from lab(tmp_path_factory, "rollouts", "1.32.3")


def address(cluster, device):
    return cluster.nodes()[device]["status"]["addresses"][0]["address"]


def own_address(cluster):
    return str(IPv4Interface(f"{address(cluster, 'cp1')}/24").network[1])


def next_release(cluster, number, version):
    """Each has an image of its own, so that one which a node failed to drop would show."""
    folder, name = cluster.state.parent / "image", f"localhost/test-app:{number}"
    folder.mkdir(exist_ok=True)
    busybox = cluster.start("docker", "exec", cluster.container("cp1"), "cat", "/usr/bin/busybox")
    with busybox:
        (folder / "busybox").write_bytes(busybox.stdout.buffer.read())
    (folder / "busybox").chmod(0o755)
    (folder / "noise").write_bytes(random.Random(number).randbytes(PRELOAD_SIZE))
    with tarfile.open(f"{folder}.tar", "w") as archive:
        archive.add(folder, ".")
    cluster.run("docker", "import", f"{folder}.tar", name)
    cluster.configure(version=version, image={"preload": [name]})


def held(cluster):
    """MiB on each data partition and in the depot, less etcd's data and its snapshot, which grow with the cluster's."""
    growing = ("/data/var/lib/etcd", "snapshot.db", "monok8s-backups", "monok8s-sealed")
    used = f"du -smx /data {' '.join(f'--exclude={name}' for name in growing)} | cut -f1"
    sizes = {device: int(cluster.ssh(device, used)) for device in ("cp1", "w1")}
    return sizes | {"depot": int(cluster.ssh("cp1", "du -sm /var/lib/monok8s-depot | cut -f1"))}


def test_two_minors_are_one_up_with_the_hops_of_the_preview(blank):
    cluster = blank
    cluster.make("up")
    assert_cluster_runs(cluster, "v1.32.3", cp1="A", w1="A")
    next_release(cluster, 1, "1.34.3")
    cluster.configure(image={"packages": ["tree"]})
    preview = cluster.preview()
    assert "because of: version, image.preload, image.packages, Debian's packages.\n" in preview
    planned = re.findall(r"\d\. (\w+): \S+ to (v[\w.+]+)(; the API is unavailable)?", preview)
    hops = [(node, release.partition("+")[0], bool(away)) for node, release, away in planned]
    assert hops == [("cp1", "v1.33.4", True), ("cp1", "v1.34.3", True), ("w1", "v1.34.3", False)]
    staged = re.findall(r" (cp1|w1): Staging (v[\w.+]+)", cluster.up())
    assert list(dict.fromkeys(staged)) == [hop[:2] for hop in planned]
    assert_cluster_runs(cluster, "v1.34.3", cp1="A", w1="B")
    status = progress(cluster, "cp1")["status"]
    assert (status["plannedPath"], status["currentStep"]) == ([hop[1] for hop in planned[:2]], 2)
    assert status["etcdLeader"]

    # The package and the preloaded image are there, with no network.
    assert cluster.ssh("w1", "tree --version").startswith("tree v")
    run = ("kubectl", "run", "app", "--image=localhost/test-app:1", "--image-pull-policy=Never", "--restart=Never")
    cluster.run(*run, "--command", "--", "/busybox", "stat", "-c%s", "/noise")
    eventually(lambda: cluster.attempt("kubectl", "logs", "app").stdout.strip() == str(PRELOAD_SIZE), "it has run")


SPOILT = {
    "changed-byte": "root.zst is cut off or changed",
    "cut-off": "root.zst is cut off or changed",
    "other-key": "not signed with this cluster's release key",
    "other-board": "qemu amd64, not",
    "other-architecture": "lab arm64, not",
    "too-large": "rootfsB holds",
    "no-room": "the data partition has",
}


def spoilt_bundle(fault, release, keys):
    bundle = make_bundle(release, "qemu" if fault == "other-board" else "lab")
    root = bundle.packed["root.zst"]
    changes = {
        "other-architecture": {"architecture": "arm64"},
        "too-large": {"root": replace(bundle.manifest.root, size=4 * units.GIB)},
    }
    manifest = documents.encode(replace(bundle.manifest, **changes.get(fault, {})))
    return bundle.packed | {
        "root.zst": {"changed-byte": flipped(root, 5000), "cut-off": root[:-100]}.get(fault, root),
        names.MANIFEST: manifest,
        names.SIGNATURE: sign(manifest, StackKeys.generate() if fault == "other-key" else keys),
    }


@pytest.mark.parametrize("fault", SPOILT)
def test_a_spoilt_bundle_from_an_upgrade_applied_with_kubectl_is_refused(lone_cluster, fault):
    cluster = lone_cluster
    release = "v1.33.4+00000001"
    files = spoilt_bundle(fault, release, documents.decode(cluster.run("monok8s", "keys", "export"), StackKeys, ""))
    old_slot = "cd /dev/monok8s && cat kernelA rootfsA bootstate | cksum"
    if fault == "no-room":
        # Short of where the kubelet evicts, by less than a snapshot needs.
        spare = "$(df -B1 --output=avail,size /data | tail -1 | { read a s; echo $((a - s * 15 / 100 - 90000000)); })"
        cluster.ssh("cp1", f"fallocate -l {spare} /var/filler")
    boots, before = boot_ids(cluster), cluster.ssh("cp1", old_slot)
    with serving(own_address(cluster), files.__getitem__) as url:
        catalog = {"inline": json.dumps({"releases": [{"id": release, "board": "lab", "url": url}]})}
        metadata = {"name": "by-hand", "namespace": names.NAMESPACE}
        spec = {"desiredVersion": release, "catalog": catalog}
        apply(cluster, {"apiVersion": names.API_VERSION, "kind": "OSUpgrade", "metadata": metadata, "spec": spec})
        eventually(lambda: rollout(cluster, "by-hand").get("phase") == "Failed", "it is refused")
    assert SPOILT[fault] in rollout(cluster, "by-hand")["message"]
    cluster.ssh("cp1", "rm -f /var/filler")
    assert (cluster.ssh("cp1", old_slot), boot_ids(cluster), cordoned(cluster)) == (before, boots, [])


def test_a_closed_window_holds_the_rollout_until_it_opens(cluster):
    cluster.configure(version="1.34.3")
    boots = boot_ids(cluster)
    cluster.configure(upgrade={"paused": True})
    assert re.search(r"warning: the rollout is paused.*cp1, w1", cluster.up())
    assert cluster.changes() == {"rollout-follow": "update", "join-encryption": "update"}

    opening = datetime.now(ZoneInfo("Asia/Kolkata")) + timedelta(seconds=100)
    hours = f"{opening:%H:%M}-{opening + timedelta(hours=1):%H:%M}"
    window = {"days": [f"{opening:%A}"], "hours": hours, "timeZone": "Asia/Kolkata"}
    cluster.configure(upgrade={"paused": None, "window": window})
    assert re.search(rf"warning: the window is closed; .*{opening:%H:%M} Asia/Kolkata", cluster.up())
    assert boot_ids(cluster) == boots
    eventually(lambda: rollout(cluster).get("phase") == "RollingOut", "the window has opened")
    cluster.up()
    assert_cluster_runs(cluster, "v1.34.3", cp1="B", w1="B")
    assert cluster.changes() == {}


def test_a_bad_link_only_delays_and_a_budget_that_cannot_be_met_halts(cluster):
    labels = {"app": "db"}
    container = {"name": "db", "image": names.NODE_CONTROL_IMAGE, "command": ["busybox", "sleep", "inf"]}
    pod = {"nodeSelector": {"kubernetes.io/hostname": "cp1"}, "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": labels}, "spec": pod | {"containers": [container]}}
    selector = {"selector": {"matchLabels": labels}}
    apply(
        cluster,
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "db"},
            "spec": selector | {"template": template},
        },
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "keep-db"},
            "spec": selector | {"minAvailable": 1},
        },
    )
    cluster.configure(version="1.34.3")
    check = {"kind": "Deployment", "name": "db", "condition": "Available", "timeout": "2m"}
    cluster.configure(upgrade={"paused": True, "timeouts": {"drain": "30s"}, "healthChecks": [check]})
    cluster.up()

    boots, faults = boot_ids(cluster), ["drop", "stall", "drop", "ignore-range"]
    read = functools.cache(functools.partial(stored_file, cluster, "cp1"))
    with serving(own_address(cluster), read, faults) as url:
        patch = {"spec": {"paused": False, "catalog": {"url": f"{url}/{names.CATALOG}"}}}
        cluster.run("kubectl", "patch", "osu", "monok8s", OURS, "--type=merge", f"--patch={json.dumps(patch)}")
        output = cluster.up(fails=True)
    assert faults == []
    assert re.search(r"cp1 did not reach \S+: the drain did not end in 30s: pod default/db-\S+: .*keep-db", output)
    assert (boot_ids(cluster), cordoned(cluster)) == (boots, [])
    assert progress(cluster, "w1")["spec"]["step"] == "Idle"

    cluster.run("kubectl", "delete", "pdb", "keep-db")
    cluster.configure(upgrade={"paused": None, "timeouts": None})
    cluster.run("monok8s", "retry")
    cluster.up()
    assert_cluster_runs(cluster, "v1.34.3", cp1="B", w1="B")


def test_a_node_that_is_off_is_named_can_be_left_out_and_catches_up(cluster):
    cluster.configure(version="1.34.3")
    cluster.run("monok8s", "lab", "power-off", "w1")
    eventually(lambda: not is_ready(cluster.nodes()["w1"]), "w1 is missed")
    cluster.configure(upgrade={"timeouts": {"silence": "30s"}})
    assert "waiting for w1, which is not Ready. Switch it on" in cluster.up(fails=True)
    cluster.configure(upgrade={"skipWhileDown": ["w1"], "timeouts": None})
    assert "warning: left out: w1" in cluster.up()
    assert cluster.api_version() == "v1.34.3"
    cluster.run("monok8s", "lab", "power-on", "w1")
    eventually(lambda: rollout(cluster).get("reason") == "Complete", "w1 has caught up", 600, interval=2)
    eventually_runs(cluster, "v1.34.3", cp1="B", w1="B")


def test_stopped_agents_and_then_a_reboot_that_never_happens_fail_up_and_leave_nothing_armed(cluster):
    def place_agents(value):
        patch = {"spec": {"template": {"spec": {"nodeSelector": {"nowhere": value}}}}}
        cluster.run("kubectl", "patch", "daemonset/monok8s-agent", OURS, f"--patch={json.dumps(patch)}")

    place_agents("true")
    cluster.configure(version="1.34.3")
    cluster.configure(upgrade={"timeouts": {"silence": "30s", "reboot": "30s"}})
    output = cluster.up(fails=True)
    assert re.search(r"(?s)the agent on cp1 has said nothing for 30s.*Not Ready on v1\.34\.3\S+: cp1, w1", output)

    cluster.ssh(
        "cp1",
        "mkdir /run/stuck && ln -s /usr/bin/true /run/stuck/reboot && "
        "mount -t overlay overlay -o lowerdir=/run/stuck:/usr/local/bin /usr/local/bin",
    )
    place_agents(None)
    eventually(lambda: rollout(cluster).get("phase") == "RollingOut", "the agent is back")

    assert re.search(r"cp1 did not reach \S+: it was told to reboot", cluster.up(fails=True))
    assert cordoned(cluster) == []
    eventually(lambda: cluster.device_status("cp1")["hop"]["stage"] == "failed", "the trial is disarmed")
    cluster.run("monok8s", "lab", "power-off", "cp1")
    cluster.run("monok8s", "lab", "power-on", "cp1")
    eventually_runs(cluster, "v1.33.4", cp1="A", w1="A")
    assert "called off before its reboot" in cluster.device_status("cp1")["hop"]["detail"]

    cluster.configure(upgrade={"timeouts": None})
    cluster.up(fails=True)
    cluster.run("monok8s", "retry")
    cluster.up()
    assert_cluster_runs(cluster, "v1.34.3", cp1="B", w1="B")


def test_after_five_upgrades_the_nodes_and_the_depot_hold_no_more_than_after_two(cluster):
    sizes = []
    for number, version in enumerate(("1.34.3", "1.34.0", "1.34.0", "1.34.3", "1.34.0"), 1):
        next_release(cluster, number, version)
        cluster.up()
        assert_cluster_runs(cluster, f"v{version}", **dict.fromkeys(("cp1", "w1"), "AB"[number % 2]))
        sizes.append(held(cluster))
    after_two, after_five = sizes[1], sizes[4]
    print(f"MiB after two upgrades: {after_two}; after five: {after_five}")
    # Logs and containers come and go. One forgotten image would be ten times as much.
    slack = {"cp1": 4, "w1": 4, "depot": 1}
    assert {place: size for place, size in after_five.items() if size > after_two[place] + slack[place]} == {}
