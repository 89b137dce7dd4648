"""`upgrade.deltas`, from `pulumi up` to the bytes that reach a worker."""

import json
import re

import pytest

from support.lab.cluster import assert_cluster_runs

pytestmark = pytest.mark.full
DEPOT = "/var/lib/monok8s-depot"


def new_release(cluster):
    listed = json.loads(cluster.ssh("cp1", f"cat {DEPOT}/catalog.json"))["releases"]
    return next(entry for entry in listed if entry["id"].startswith("v1.34.3+"))


def size_in_depot(cluster, pattern):
    return int(cluster.ssh("cp1", f"stat -c %s {DEPOT}/{new_release(cluster)['url']}/{pattern}"))


def received(cluster):
    return int(cluster.ssh("w1", "cat /sys/class/net/eth0/statistics/rx_bytes"))


def test_a_worker_fetches_little_more_than_a_patch_and_both_nodes_boot_what_they_have_patched(cluster):
    cluster.configure(version="1.34.3", upgrade={"deltas": True, "paused": True, "flashProfile": "fast"})
    assert re.search(r"cp1: adding a patch of \S+ MiB", cluster.up())
    assert size_in_depot(cluster, "from-*.patch") < size_in_depot(cluster, "root.img.zst") / 2

    # Staged by hand, since a reboot would clear the counter.
    entry, depot = new_release(cluster), cluster.nodes()["cp1"]["status"]["addresses"][0]["address"]
    url = f"http://{depot}:7480/{entry['url']}"
    request = {"format": 1, "release": entry["id"], "bundleUrl": url, "attempt": "by hand", "flashProfile": "fast"}
    before = received(cluster)
    cluster.run("monok8s", "ssh", "w1", "--", "ctl hop stage", stdin=json.dumps(request) + "\n")
    assert 0.9 < (received(cluster) - before) / size_in_depot(cluster, "from-*.patch") < 1.2

    cluster.configure(upgrade={"paused": None})
    assert "adding a patch" not in cluster.up()
    assert_cluster_runs(cluster, "v1.34.3", cp1="B", w1="B")
