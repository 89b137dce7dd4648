"""`upgrade.deltas`, from `pulumi up` to the bytes that reach a worker. The tests run in this order."""

import json
import re

import pytest

from support.cluster import assert_cluster_runs
from support.workstation import lab

pytestmark = pytest.mark.full
DEPOT = "/var/lib/monok8s-depot"


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "deltas", "1.33.4")


def new_release(workstation):
    listed = json.loads(workstation.ssh("cp1", f"cat {DEPOT}/catalog.json"))["releases"]
    return next(entry for entry in listed if entry["id"].startswith("v1.34.3+"))


def size_in_depot(workstation, pattern):
    return int(workstation.ssh("cp1", f"stat -c %s {DEPOT}/{new_release(workstation)['url']}/{pattern}"))


def received(workstation):
    return int(workstation.ssh("w1", "cat /sys/class/net/eth0/statistics/rx_bytes"))


def test_the_depot_is_given_a_patch(workstation):
    workstation.make("up")
    workstation.configure(version="1.34.3", upgrade={"deltas": True, "paused": True, "flashProfile": "fast"})
    assert re.search(r"cp1: adding a patch of \S+ MiB", workstation.up())
    assert size_in_depot(workstation, "from-*.patch") < size_in_depot(workstation, "root.img.zst") / 2


def test_a_worker_fetches_little_more_than_the_patch(workstation):
    """Staged by hand, since a reboot would clear the counter."""
    entry, depot = new_release(workstation), workstation.nodes()["cp1"]["status"]["addresses"][0]["address"]
    url = f"http://{depot}:7480/{entry['url']}"
    request = {"format": 1, "release": entry["id"], "bundleUrl": url, "attempt": "by hand", "flashProfile": "fast"}
    before = received(workstation)
    workstation.run("monok8s", "ssh", "w1", "--", "ctl hop stage", stdin=json.dumps(request) + "\n")
    assert 0.9 < (received(workstation) - before) / size_in_depot(workstation, "from-*.patch") < 1.2


def test_both_nodes_boot_what_they_have_patched(workstation):
    workstation.configure(upgrade={"paused": None})
    assert "adding a patch" not in workstation.up()
    assert_cluster_runs(workstation, "v1.34.3", cp1="B", w1="B")
