"""The files of `datafiles.checked` are damaged on a real node, which then loses its power."""

import json
from pathlib import Path

import pytest

from support import damage
from support.lab.cluster import boot_ids, eventually_runs
from support.lab.formed import VERSION
from support.lab.workstation import eventually

pytestmark = pytest.mark.full
# It runs on the node, after support/damage.py. A file that this node has had no use for yet is made first.
SPOIL = """
import json, sys
from monok8s.init import datafiles

how, which = sys.argv[1:]
chosen = {}
for file in datafiles.checked():
    if bool(file.copied or file.rebuild) == (which == "repaired") and (file.path.exists() or file.rebuild):
        content = file.path.read_bytes() if file.path.exists() else b'{"format": 1, "stage": "finished"}'
        file.path.parent.mkdir(parents=True, exist_ok=True)
        file.path.write_bytes(DAMAGES[how](content))
        chosen[str(file.path)] = file.fix
print(json.dumps(chosen))
"""


def spoil(cluster, device, how, which):
    """Returns the damaged files, each with its fix, once the node answers over SSH in its next boot."""
    before = cluster.device_status(device)["bootId"]
    # It would repair them while it runs.
    cluster.ssh(device, "rc-service bootstrap stop")
    script = Path(damage.__file__).read_text() + SPOIL
    chosen = json.loads(cluster.run("monok8s", "ssh", device, "--", "python3", "-", how, which, stdin=script))
    cluster.run("monok8s", "lab", "power-off", device)
    cluster.run("monok8s", "lab", "power-on", device)
    eventually(lambda: cluster.device_status(device).get("bootId", before) != before, "it answers over SSH", 120)
    return chosen


@pytest.mark.parametrize("how", damage.DAMAGES)
def test_the_node_is_reachable_and_recovers_or_says_the_fix(lone_cluster, how):
    cluster, booted = lone_cluster, boot_ids(lone_cluster)
    chosen = spoil(cluster, "cp1", how, "repaired")
    assert {"journal.json", "cluster.env", "routes.json", "host_key"} <= {Path(path).name for path in chosen}
    eventually(lambda: boot_ids(cluster) not in ({}, booted), "the kubelet reports")
    eventually_runs(cluster, f"v{VERSION}", cp1="A")
    said = cluster.device_status("cp1")["damage"]
    assert said and [line for line in said if "has been repaired" not in line] == []

    chosen = spoil(cluster, "cp1", how, "others")
    status = cluster.attempt("monok8s", "status")
    output = " ".join((status.stdout + status.stderr).split())
    assert "/etc/kubernetes/pki/ca.key" in chosen and "Traceback" not in output
    assert [path for path, fix in chosen.items() if f"{path} is damaged; {fix}" not in output] == []
