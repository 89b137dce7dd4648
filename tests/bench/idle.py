"""A cluster of two devices in which nothing happens.

Our processes are each `ctl` and OpenRC's supervisors. Their bytes are the kernel's `write_bytes`, which takes in their
children, and what the logs of agent and controller have grown by, since the runtime writes those. Their processor
time takes in their children too.
"""

import json
import time
from itertools import pairwise
from operator import add, truediv

from bench import lab
from bench.figures import Figure
from support.lab.cluster import eventually_runs

_SETTLING, _IDLE_TIME = 120, 600
_USED = r"""
import json, os, re, subprocess, time
from pathlib import Path

def total(file, field):
    return sum(int(re.search(rf"^{field}: +(\d+)", Path("/proc", pid, file).read_text(), re.M)[1]) for pid in pids)

ours = "^supervise-daemon |/ctl (supervise|agent|controller|fan|virtual-ip|repository)"
pids = subprocess.check_output(["pgrep", "--full", ours], text=True).split()
logs = [log.stat().st_size for log in Path("/var/log/pods").glob("monok8s-system_*/*/*")]
assert logs and len(pids) > 3
ticks = sum(int(n) for pid in pids for n in Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[11:15])
used = {"pids": pids, "written": total("io", "write_bytes") + sum(logs), "busy": ticks / os.sysconf("SC_CLK_TCK")}
print(json.dumps(used | {"at": time.time(), **{key: total("smaps_rollup", key) / 1024 for key in ("Pss", "Pss_Anon")}}))
"""


def _used(workstation):
    return {device: json.loads(lab.on_node(workstation, _USED, device=device)) for device in ("cp1", "w1")}


def figures(workstation, runs):
    time.sleep(_SETTLING)
    samples = [_used(workstation)]
    for _ in range(runs):
        time.sleep(_IDLE_TIME)
        samples.append(_used(workstation))
    for device, first in samples[0].items():
        assert samples[-1][device]["pids"] == first["pids"], "one of our processes has started again"

    def growth(device, key):
        return [after[device][key] - before[device][key] for before, after in pairwise(samples)]

    written = list(map(add, growth("cp1", "written"), growth("w1", "written")))
    busy = [100 * share for share in map(truediv, growth("w1", "busy"), growth("w1", "at"))]
    yield Figure("Written by our processes in ten idle minutes", "bytes", written, at_most=0)
    yield Figure("Our processes on an idle worker", "MiB", [each["w1"]["Pss"] for each in samples[1:]], at_most=40)
    yield Figure("  of that, anonymous", "MiB", [each["w1"]["Pss_Anon"] for each in samples[1:]])
    yield Figure("  their share of a core", "%", busy, at_most=0.5)


def measure(runs, folder):
    with lab.running(folder) as workstation:
        eventually_runs(workstation, f"v{lab.OLD}", cp1="A", w1="A")
        yield from figures(workstation, runs)
