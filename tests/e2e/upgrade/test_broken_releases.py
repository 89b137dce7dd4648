"""Three releases that fail their trial, and the ways on from there."""

import re

import pytest

from support.lab.cluster import boot_ids, cordoned, etcd_version, eventually_runs, progress, writing
from support.lab.overlays import EXITING_KUBELET, FAILING_INIT, NO_SSHD, lay_over

pytestmark = pytest.mark.full


def assert_is_rolled_back(cluster, files, cause, line, etcd):
    cluster.set_trial_deadline("cp1", 75)
    worker_boot = boot_ids(cluster)["w1"]
    lay_over(cluster, files)
    cluster.configure(version="1.34.3")
    with writing(cluster) as acknowledged:
        output = cluster.up(fails=True)
    assert re.search(rf"cp1 did not reach v1\.34\.3\S+: the trial boot was rolled back; .*{cause}", output)
    assert re.search(rf"(?s)The last lines of the log on cp1:.*{line}", output)
    assert ("v1.34.3" in acknowledged.values()) == (etcd == "3.6")
    assert cordoned(cluster) == []
    eventually_runs(cluster, "v1.33.4", cp1="A", w1="A")
    assert etcd_version(cluster) == etcd
    assert (boot_ids(cluster)["w1"], cluster.device_status("w1")["hop"]) == (worker_boot, None)

    attempt = progress(cluster, "cp1")["spec"]["attempt"]
    assert "monok8s retry" in cluster.up(fails=True)
    assert progress(cluster, "cp1")["spec"]["attempt"] == attempt


def test_a_release_whose_init_fails_is_rolled_back_and_loses_no_write(cluster):
    assert_is_rolled_back(cluster, FAILING_INIT, "its init failed", "boot.log: this init gives up", "3.5")


def test_a_release_whose_kubelet_exits_is_rolled_back_and_loses_no_write(cluster):
    cause, line = "waiting for kubelet: it is not running", "kubelet.log: this kubelet gives up"
    assert_is_rolled_back(cluster, EXITING_KUBELET, cause, line, "3.5")


def test_after_a_rollback_in_which_the_new_etcd_has_served_every_way_on_works(cluster):
    assert_is_rolled_back(cluster, NO_SSHD, "waiting for sshd: it does not answer", "sshd.log: .*NoSuchOption", "3.6")

    # The old version and overlay again need no reboot.
    cluster.set_trial_deadline("cp1", 180)
    before = boot_ids(cluster)
    cluster.configure(version="1.33.4", image={"overlay": None})
    cluster.up()
    assert boot_ids(cluster) == before

    # The old version takes a new OS, and keeps the newer etcd.
    cluster.configure(image={"revision": "2"})
    assert "because of: image.revision.\n" in cluster.preview()
    with writing(cluster):
        cluster.up()
    eventually_runs(cluster, "v1.33.4", cp1="B", w1="B")
    assert etcd_version(cluster) == "3.6"

    # The corrected release succeeds.
    lay_over(cluster, {"etc/site": "mended\n"})
    cluster.configure(version="1.34.3")
    with writing(cluster):
        cluster.up()
    eventually_runs(cluster, "v1.34.3", cp1="A", w1="A")
    assert cluster.ssh("cp1", "cat /etc/site") == "mended"
