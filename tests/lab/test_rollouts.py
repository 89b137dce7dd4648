"""Five upgrades in a row, each with something in its way. The tests run in this order."""

import functools
import json
import random
import re
import tarfile
import urllib.request
from datetime import datetime, timedelta
from ipaddress import IPv4Interface
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from monok8s.model import documents, layout, names
from monok8s_pulumi.workstation.bundles import sign
from monok8s_pulumi.workstation.keys import StackKeys
from support.bundles import flipped, make_bundle
from support.cluster import apply, assert_cluster_runs, boot_ids, cordoned, eventually_runs, progress, rollout
from support.depot import serving
from support.workstation import eventually, is_ready, lab

pytestmark = pytest.mark.full
OURS = "--namespace=monok8s-system"
PRELOAD_SIZE = 24 * layout.MIB


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "rollouts", "1.32.3")


def address(workstation, device):
    return workstation.nodes()[device]["status"]["addresses"][0]["address"]


def own_address(workstation):
    return str(IPv4Interface(f"{address(workstation, 'cp1')}/24").network[1])


def next_release(workstation, number, version):
    """Each has an image of its own, so that one which a node failed to drop would show."""
    folder, name = workstation.state.parent / "image", f"localhost/test-app:{number}"
    folder.mkdir(exist_ok=True)
    busybox = workstation.start("docker", "exec", workstation.container("cp1"), "cat", "/usr/bin/busybox")
    with busybox:
        (folder / "busybox").write_bytes(busybox.stdout.buffer.read())
    (folder / "busybox").chmod(0o755)
    (folder / "noise").write_bytes(random.Random(number).randbytes(PRELOAD_SIZE))
    with tarfile.open(f"{folder}.tar", "w") as archive:
        archive.add(folder, ".")
    workstation.run("docker", "import", f"{folder}.tar", name)
    workstation.configure(version=version, image={"preload": [name]})


def held(workstation):
    """MiB on each data partition and in the depot, less etcd's data and its snapshot, which grow with the cluster's."""
    used = "du -smx /data --exclude=/data/var/lib/etcd --exclude=snapshot.db --exclude=monok8s-backups | cut -f1"
    sizes = {device: int(workstation.ssh(device, used)) for device in ("cp1", "w1")}
    return sizes | {"depot": int(workstation.ssh("cp1", "du -sm /var/lib/monok8s-depot | cut -f1"))}


def test_two_minors_are_one_up_with_the_hops_of_the_preview(workstation):
    workstation.make("up")
    assert_cluster_runs(workstation, "v1.32.3", cp1="A", w1="A")
    next_release(workstation, 1, "1.34.3")
    workstation.configure(image={"packages": ["tree"]})
    preview = workstation.preview()
    assert "because of: version, image.preload, image.packages.\n" in preview
    planned = re.findall(r"\d\. (\w+): \S+ to (v[\w.+]+)(; the API is away)?", preview)
    hops = [(node, release.partition("+")[0], bool(away)) for node, release, away in planned]
    assert hops == [("cp1", "v1.33.4", True), ("cp1", "v1.34.3", True), ("w1", "v1.34.3", False)]
    staged = re.findall(r" (cp1|w1): Staging (v[\w.+]+)", workstation.up())
    assert list(dict.fromkeys(staged)) == [hop[:2] for hop in planned]
    assert_cluster_runs(workstation, "v1.34.3", cp1="A", w1="B")
    status = progress(workstation, "cp1")["status"]
    assert (status["plannedPath"], status["currentStep"]) == ([hop[1] for hop in planned[:2]], 2)
    assert status["etcdLeader"]


def test_packages_and_preloaded_images_are_there_with_no_network(workstation):
    assert workstation.ssh("w1", "tree --version").startswith("tree v")
    run = ("kubectl", "run", "app", "--image=localhost/test-app:1", "--image-pull-policy=Never", "--restart=Never")
    workstation.run(*run, "--command", "--", "/busybox", "stat", "-c%s", "/noise")
    eventually(lambda: workstation.attempt("kubectl", "logs", "app").stdout.strip() == str(PRELOAD_SIZE), "it has run")
    workstation.run("kubectl", "delete", "pod", "app")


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
        "too-large": {"root": replace(bundle.manifest.root, size=4 * layout.GIB)},
    }
    manifest = documents.encode(replace(bundle.manifest, **changes.get(fault, {})))
    return bundle.packed | {
        "root.zst": {"changed-byte": flipped(root, 5000), "cut-off": root[:-100]}.get(fault, root),
        names.MANIFEST: manifest,
        names.SIGNATURE: sign(manifest, StackKeys.generate() if fault == "other-key" else keys),
    }


@pytest.mark.parametrize("fault", SPOILT)
def test_a_spoilt_bundle_from_an_upgrade_applied_with_kubectl_is_refused(workstation, fault):
    release = f"v1.34.3+0000000{list(SPOILT).index(fault)}"
    files = spoilt_bundle(fault, release, documents.decode(workstation.run("monok8s", "keys", "export"), StackKeys, ""))
    old_slot = "cd /dev/monok8s && cat kernelA rootfsA bootstate | cksum"
    if fault == "no-room":
        # Short of where the kubelet evicts, by less than a snapshot needs.
        spare = "$(df -B1 --output=avail,size /data | tail -1 | { read a s; echo $((a - s * 15 / 100 - 90000000)); })"
        workstation.ssh("cp1", f"fallocate -l {spare} /var/filler")
    boots, before = boot_ids(workstation), workstation.ssh("cp1", old_slot)
    with serving(own_address(workstation), files.__getitem__) as url:
        catalog = {"inline": json.dumps({"releases": [{"id": release, "board": "lab", "url": url}]})}
        metadata = {"name": "by-hand", "namespace": names.NAMESPACE}
        spec = {"desiredVersion": release, "catalog": catalog}
        apply(workstation, {"apiVersion": names.API_VERSION, "kind": "OSUpgrade", "metadata": metadata, "spec": spec})
        eventually(lambda: rollout(workstation, "by-hand").get("phase") == "Failed", "it is refused")
    assert SPOILT[fault] in rollout(workstation, "by-hand")["message"]
    workstation.ssh("cp1", "rm -f /var/filler")
    assert (workstation.ssh("cp1", old_slot), boot_ids(workstation), cordoned(workstation)) == (before, boots, [])


def test_a_closed_window_holds_the_rollout_until_it_opens(workstation):
    workstation.run("kubectl", "delete", "osu", "by-hand", OURS)
    next_release(workstation, 2, "1.34.0")
    boots = boot_ids(workstation)
    workstation.configure(upgrade={"paused": True})
    assert re.search(r"warning: the rollout is paused.*cp1, w1", workstation.up())
    assert workstation.changes() == {"rollout-follow": "update"}

    opening = datetime.now(ZoneInfo("Asia/Kolkata")) + timedelta(seconds=100)
    hours = f"{opening:%H:%M}-{opening + timedelta(hours=1):%H:%M}"
    window = {"days": [f"{opening:%A}"], "hours": hours, "timeZone": "Asia/Kolkata"}
    workstation.configure(upgrade={"paused": None, "window": window})
    assert re.search(rf"warning: the window is closed; .*{opening:%H:%M} Asia/Kolkata", workstation.up())
    assert boot_ids(workstation) == boots
    eventually(lambda: rollout(workstation).get("phase") == "RollingOut", "the window has opened")
    workstation.up()
    assert_cluster_runs(workstation, "v1.34.0", cp1="B", w1="A")
    assert workstation.changes() == {}
    workstation.after_two = held(workstation)


def test_a_bad_link_only_delays_and_a_budget_that_cannot_be_met_halts(workstation):
    labels = {"app": "db"}
    container = {"name": "db", "image": names.NODE_CONTROL_IMAGE, "command": ["busybox", "sleep", "inf"]}
    pod = {"nodeSelector": {"kubernetes.io/hostname": "cp1"}, "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": labels}, "spec": pod | {"containers": [container]}}
    selector = {"selector": {"matchLabels": labels}}
    apply(
        workstation,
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
    next_release(workstation, 3, "1.34.0")
    check = {"kind": "Deployment", "name": "db", "condition": "Available", "timeout": "2m"}
    workstation.configure(
        upgrade={"paused": True, "window": None, "timeouts": {"drain": "30s"}, "healthChecks": [check]}
    )
    workstation.up()

    boots, faults = boot_ids(workstation), ["drop", "stall", "drop", "ignore-range"]
    depot, direct = address(workstation, "cp1"), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    read = functools.cache(lambda path: direct.open(f"http://{depot}:{names.DEPOT_PORT}/{path}").read())
    with serving(own_address(workstation), read, faults) as url:
        patch = {"spec": {"paused": False, "catalog": {"url": f"{url}/{names.CATALOG}"}}}
        workstation.run("kubectl", "patch", "osu", "monok8s", OURS, "--type=merge", f"--patch={json.dumps(patch)}")
        output = workstation.up(fails=True)
    assert faults == []
    assert re.search(r"cp1 did not reach \S+: the drain did not end in 30s: pod default/db-\S+: .*keep-db", output)
    assert (boot_ids(workstation), cordoned(workstation)) == (boots, [])
    assert progress(workstation, "w1")["spec"]["step"] == "Idle"

    workstation.run("kubectl", "delete", "pdb", "keep-db")
    workstation.configure(upgrade={"paused": None, "timeouts": None})
    workstation.run("monok8s", "retry")
    workstation.up()
    assert_cluster_runs(workstation, "v1.34.0", cp1="A", w1="B")


def test_a_node_that_is_off_is_named_can_be_left_out_and_catches_up(workstation):
    next_release(workstation, 4, "1.34.3")
    workstation.run("monok8s", "lab", "power-off", "w1")
    eventually(lambda: not is_ready(workstation.nodes()["w1"]), "w1 is missed")
    workstation.configure(upgrade={"timeouts": {"silence": "30s"}})
    assert "waiting for w1, which is not Ready. Switch it on" in workstation.up(fails=True)
    workstation.configure(upgrade={"skipWhileDown": ["w1"], "timeouts": None})
    assert "warning: left out: w1" in workstation.up()
    assert workstation.api_version() == "v1.34.3"
    workstation.run("monok8s", "lab", "power-on", "w1")
    eventually(lambda: rollout(workstation).get("reason") == "Complete", "w1 has caught up", 600, interval=2)
    eventually_runs(workstation, "v1.34.3", cp1="B", w1="A")


def test_with_the_agents_stopped_up_fails_and_names_the_nodes(workstation):
    def place_agents(value):
        patch = {"spec": {"template": {"spec": {"nodeSelector": {"nowhere": value}}}}}
        workstation.run("kubectl", "patch", "daemonset/monok8s-agent", OURS, f"--patch={json.dumps(patch)}")

    place_agents("true")
    next_release(workstation, 5, "1.34.0")
    workstation.configure(upgrade={"timeouts": {"silence": "30s", "reboot": "30s"}})
    output = workstation.up(fails=True)
    assert re.search(r"(?s)the agent on cp1 has said nothing for 30s.*Not Ready on v1\.34\.0\S+: cp1, w1", output)

    workstation.ssh(
        "cp1",
        "mkdir /run/stuck && ln -s /usr/bin/true /run/stuck/reboot && "
        "mount -t overlay overlay -o lowerdir=/run/stuck:/usr/local/bin /usr/local/bin",
    )
    place_agents(None)
    eventually(lambda: rollout(workstation).get("phase") == "RollingOut", "the agent is back")


def test_a_reboot_that_never_happens_fails_up_and_leaves_nothing_armed(workstation):
    assert re.search(r"cp1 did not reach \S+: it was told to reboot", workstation.up(fails=True))
    assert cordoned(workstation) == []
    eventually(lambda: workstation.device_status("cp1")["hop"]["stage"] == "failed", "the trial is disarmed")
    workstation.run("monok8s", "lab", "power-off", "cp1")
    workstation.run("monok8s", "lab", "power-on", "cp1")
    eventually_runs(workstation, "v1.34.3", cp1="B", w1="A")
    assert "called off before its reboot" in workstation.device_status("cp1")["hop"]["detail"]


def test_after_five_upgrades_the_nodes_and_the_depot_hold_no_more_than_after_two(workstation):
    workstation.configure(upgrade={"timeouts": None})
    workstation.up(fails=True)
    workstation.run("monok8s", "retry")
    workstation.up()
    assert_cluster_runs(workstation, "v1.34.0", cp1="A", w1="B")
    after_two, after_five = workstation.after_two, held(workstation)
    print(f"MiB after two upgrades: {after_two}; after five: {after_five}")
    # Logs and containers come and go. One forgotten image would be ten times as much.
    slack = {"cp1": 4, "w1": 4, "depot": 1}
    assert {place: size for place, size in after_five.items() if size > after_two[place] + slack[place]} == {}
