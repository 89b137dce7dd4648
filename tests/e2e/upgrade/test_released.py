"""This checkout takes over a cluster, a state and a backup that a released commit made. The tests run in this order."""

import base64
import json
import re

import pytest

from monok8s.base import paths
from monok8s_pulumi.build.fetch import oci
from monok8s_pulumi.workstation import boards
from support.lab.cluster import boot_ids, eventually_runs, rollout, writing
from support.lab.repository import Repository, api_down, copy_repository
from support.lab.restores import ETCDCTL, MARK_B_BAD, power_cycle
from support.lab.workload import pod_on
from support.lab.workstation import ROOT, eventually, lab
from support.recorded import released_source

pytestmark = pytest.mark.full
RELEASED, VERSION = "3631a2f", "v1.33.4"
ONLY_CP1 = {"matchLabels": {"kubernetes.io/hostname": "cp1"}}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return released_source(RELEASED, tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def workstation(tmp_path_factory, released):
    yield from lab(tmp_path_factory, "released", VERSION.removeprefix("v"))


def installs(workstation):
    """Each flash makes a new one."""
    return {name: workstation.device_status(name)["install"] for name in ("cp1", "w1")}


def start_pod_of_a_new_image(workstation, name):
    """On cp1, whose containerd of the moment unpacks the image. No registry has it, and no release."""
    tree = workstation.state / name / "tree"
    tree.mkdir(parents=True)
    (tree / name).touch()
    (tree / "busybox").write_bytes(base64.b64decode(workstation.ssh("cp1", "base64 /usr/bin/busybox")))
    (tree / "busybox").chmod(0o755)
    image = oci.pack(tree, name, "/busybox", boards.workstation_architecture(), tree.parent)
    archive = base64.b64encode((tree.parent / image["archive"]).read_bytes()).decode()
    workstation.run("monok8s", "ssh", "cp1", "--", "base64 -d | ctr --namespace=k8s.io images import -", stdin=archive)
    pod = pod_on("cp1", name, "/busybox", "sleep", "inf")
    pod["spec"]["containers"][0]["image"] = image["contentName"]
    workstation.run("kubectl", "create", "--filename=-", stdin=json.dumps(pod))
    assert_pod_runs(workstation, name)


def assert_pod_runs(workstation, name):
    look = ("kubectl", "exec", name, "--", "/busybox", "ls", f"/{name}")
    eventually(lambda: workstation.attempt(*look).stdout.strip() == f"/{name}", f"the pod {name} runs", 120)


def runtime_of(workstation, node):
    return workstation.ssh(node, "containerd --version").split()[2].removeprefix("v")


def test_the_release_forms_a_cluster_and_backs_it_up(workstation, released):
    workstation.check_out(released)
    workstation.make("up")
    eventually_runs(workstation, VERSION, cp1="A", w1="A")
    workstation.run("kubectl", "create", "secret", "generic", "backed-up", "--from-literal=a=b")
    workstation.run("monok8s", "backup", str(released / "cluster.backup"))
    workstation.first_installs = installs(workstation)
    # The door that this checkout closes.
    assert Repository(workstation, "cp1").answer_to_another_host() == 200


def test_this_checkout_reads_its_state_and_would_flash_nothing(workstation):
    workstation.check_out(ROOT)
    workstation.make("setup")
    workstation.activate()
    assert re.search(r"w1 +worker +\S+ +v1\.33\.4\S+ +A +Ready", workstation.run("monok8s", "status"))
    assert "because of: monok8s itself" in workstation.preview()
    changes = workstation.changes()
    assert set(changes.values()) == {"create", "update"}, changes
    assert [name for name in changes if re.fullmatch(r"keys|cluster|fleet-lab.*|.*-flash-\d+|join-w1-\d+", name)] == []


def test_the_old_slot_takes_back_a_trial_that_has_done_all_but_commit(workstation):
    worker_boot = boot_ids(workstation)["w1"]
    workstation.configure(upgrade={"nodeSelector": ONLY_CP1})
    workstation.ssh("cp1", f"echo commit > {paths.PAUSE_AT}")
    log = workstation.state / "up.log"
    with log.open("w") as output, workstation.start("pulumi", "up", "--yes", "--non-interactive", stdout=output) as up:

        def is_paused():
            assert up.poll() is None, log.read_text()
            return workstation.at_console("cp1", f"cat {paths.SLOT} {paths.PAUSED}").split() == ["B", "commit"]

        try:
            eventually(is_paused, "cp1 is about to commit", 3000, interval=2)
            workstation.run("kubectl", "create", "configmap", "in-the-trial")
            assert runtime_of(workstation, "cp1").startswith("2.")
            start_pod_of_a_new_image(workstation, "of-the-trial")
            power_cycle(workstation, "cp1")
            up.wait(600)
        finally:
            up.terminate()
    assert up.returncode and "the trial boot was rolled back" in log.read_text(), log.read_text()
    eventually_runs(workstation, VERSION, cp1="A", w1="A")
    assert workstation.get("configmap", "in-the-trial")
    assert runtime_of(workstation, "cp1").startswith("1.7.")
    assert_pod_runs(workstation, "of-the-trial")
    # The next trial finds containerd 2's record of a sandbox that 1.7 has removed.
    workstation.run("kubectl", "delete", "pod", "of-the-trial")
    assert boot_ids(workstation)["w1"] == worker_boot


def test_an_old_worker_fetches_from_an_upgraded_control_plane_also_with_the_api_down(workstation):
    workstation.run("monok8s", "retry")
    with writing(workstation):
        workstation.up()
    eventually_runs(workstation, VERSION, cp1="B", w1="A")
    repository = Repository(workstation, "cp1")
    assert repository.answer_to_another_host() == 403
    release, url = repository.entry["id"], f"{repository.url}/{repository.entry['url']}"
    request = {"format": 1, "release": release, "bundleUrl": url, "attempt": "by hand", "flashProfile": "fast"}
    with api_down(workstation, "cp1"):
        workstation.run("monok8s", "ssh", "w1", "--", "ctl hop stage", stdin=json.dumps(request) + "\n")
        assert repository.answer_to_another_host() == 503
    hop = workstation.device_status("w1")["hop"]
    assert (hop["stage"], hop["release"]) == ("staged", release)
    eventually_runs(workstation, VERSION, cp1="B", w1="A")


def test_once_all_are_upgraded_another_host_and_a_pod_are_refused(workstation):
    workstation.configure(upgrade={"nodeSelector": None})
    workstation.up()
    eventually_runs(workstation, VERSION, cp1="B", w1="B")
    assert workstation.changes() == {}
    repository = Repository(workstation, "cp1")
    assert repository.serves("w1")
    assert (repository.answer_to_another_host(), repository.answer_to_a_pod_on("w1")) == (403, 403)


def test_the_old_backup_is_restored(workstation, released):
    workstation.run("kubectl", "delete", "secret", "backed-up")
    last_upgrade = workstation.device_status("w1")["hop"]
    workstation.logged("monok8s", "restore", str(released / "cluster.backup"), "--replace")
    workstation.up()
    eventually_runs(workstation, VERSION, cp1="B", w1="B")
    assert workstation.get("secret", "backed-up")["data"] == {"a": "Yg=="}
    assert "k8s:enc:secretbox" in workstation.ssh(
        "cp1", f"{ETCDCTL} get /registry/secrets/default/backed-up | grep -ao k8s:.*box"
    )
    # The snapshot's OSUpgrade names the old release, which no node may begin to stage.
    assert [workstation.device_status(name)["hop"] for name in ("cp1", "w1")] == [None, last_upgrade]
    # The snapshot says that the Nodes run the old release.
    assert Repository(workstation, "cp1").answer_to_a_pod_on("w1") == 403


def test_a_node_that_falls_back_after_its_commit_works_and_fetches_even_from_a_worker(workstation):
    """As the nodes of a stack that joins do, and those of no stack."""
    workstation.configure(upgrade={"paused": True})
    workstation.up()
    copy_repository(workstation, "cp1", "w1")
    before = boot_ids(workstation)["cp1"]
    workstation.run("monok8s", "ssh", "cp1", "--", "python3", "-", stdin=MARK_B_BAD)
    power_cycle(workstation, "cp1")
    eventually(lambda: boot_ids(workstation).get("cp1", before) != before, "cp1 is back")
    eventually_runs(workstation, VERSION, cp1="A", w1="B")
    eventually(lambda: rollout(workstation).get("upgraded") == "1/2", "the old controller has seen it")
    repository = Repository(workstation, "w1")
    assert repository.serves("cp1") and repository.answer_to_another_host() == 403
    assert installs(workstation) == workstation.first_installs
