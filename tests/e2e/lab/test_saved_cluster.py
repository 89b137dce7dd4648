"""What every test that starts from a saved cluster relies on."""

import time

import pytest

from support.lab import formed
from support.lab.workstation import alarms

pytestmark = pytest.mark.full


def test_each_start_gives_the_cluster_as_it_was_saved_with_nothing_left_to_do(tmp_path_factory):
    for _ in range(2):
        began = time.monotonic()
        with formed.started(formed.PAIR, tmp_path_factory) as cluster:
            print(f"started in {time.monotonic() - began:.0f} s")
            assert cluster.changes() == {}
            assert alarms(cluster.run("monok8s", "status")) == []
            # Each fails if the last start has left something.
            cluster.run("kubectl", "create", "configmap", "mine")
            cluster.ssh("w1", "mkdir /var/mine")
