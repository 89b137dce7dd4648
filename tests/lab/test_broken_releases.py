"""Three releases that fail their trial, and the ways on from there. The tests run in this order."""

import re

import pytest

from support.cluster import boot_ids, cordoned, etcd_version, eventually_runs, progress, writing
from support.overlays import EXITING_KUBELET, FAILING_INIT, NO_SSHD, lay_over
from support.workstation import lab

pytestmark = pytest.mark.full
SOUND = {"etc/site": "first\n"}


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "broken", "1.33.4")


def test_an_overlay_is_in_the_root(workstation):
    lay_over(workstation, SOUND)
    workstation.make("up")
    assert workstation.ssh("w1", "cat /etc/site") == "first"
    workstation.set_trial_deadline("cp1", 75)


@pytest.mark.parametrize(
    ("files", "cause", "line", "etcd"),
    [
        (FAILING_INIT, "its init failed", "boot.log: this init gives up", "3.5"),
        (EXITING_KUBELET, "waiting for kubelet: it is not running", "kubelet.log: this kubelet gives up", "3.5"),
        (NO_SSHD, "waiting for sshd: it does not answer", "sshd.log: .*NoSuchOption", "3.6"),
    ],
    ids=["init", "kubelet", "never-healthy"],
)
def test_a_broken_release_is_rolled_back_and_loses_no_write(workstation, files, cause, line, etcd):
    worker_boot = boot_ids(workstation)["w1"]
    lay_over(workstation, SOUND | files)
    workstation.configure(version="1.34.3")
    with writing(workstation) as acknowledged:
        output = workstation.up(fails=True)
    assert re.search(rf"cp1 did not reach v1\.34\.3\S+: the trial boot was rolled back; .*{cause}", output)
    assert re.search(rf"(?s)The last lines of the log on cp1:.*{line}", output)
    assert ("v1.34.3" in acknowledged.values()) == (etcd == "3.6")
    assert cordoned(workstation) == []
    eventually_runs(workstation, "v1.33.4", cp1="A", w1="A")
    assert etcd_version(workstation) == etcd
    assert (boot_ids(workstation)["w1"], workstation.device_status("w1")["hop"]) == (worker_boot, None)

    attempt = progress(workstation, "cp1")["spec"]["attempt"]
    assert "monok8s retry" in workstation.up(fails=True)
    assert progress(workstation, "cp1")["spec"]["attempt"] == attempt


def test_the_old_version_and_overlay_again_need_no_reboot(workstation):
    workstation.set_trial_deadline("cp1", 180)
    before = boot_ids(workstation)
    lay_over(workstation, SOUND)
    workstation.configure(version="1.33.4")
    workstation.up()
    assert boot_ids(workstation) == before


def test_the_old_version_takes_a_new_os_and_keeps_the_newer_etcd(workstation):
    workstation.configure(image={"revision": "2"})
    assert "because of: image.revision.\n" in workstation.preview()
    with writing(workstation):
        workstation.up()
    eventually_runs(workstation, "v1.33.4", cp1="B", w1="B")
    assert etcd_version(workstation) == "3.6"


def test_the_mended_release_succeeds(workstation):
    lay_over(workstation, {"etc/site": "mended\n"})
    workstation.configure(version="1.34.3")
    with writing(workstation):
        workstation.up()
    eventually_runs(workstation, "v1.34.3", cp1="A", w1="A")
    assert workstation.ssh("cp1", "cat /etc/site") == "mended"
