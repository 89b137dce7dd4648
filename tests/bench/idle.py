"""A cluster of two devices in which nothing happens.

Our processes are each `ctl` and OpenRC's supervisors. Their bytes are the kernel's `write_bytes`, which takes in their
children, and what the logs of agent and controller have grown by, since the runtime writes those.
"""

import time

from bench import lab
from bench.figures import Figure
from support.lab.cluster import eventually_runs

_SETTLING, _IDLE_TIME = 120, 600
_WRITTEN = r"""
import re, subprocess
from pathlib import Path

ours = "^supervise-daemon |/ctl (supervise|agent|controller|fan)"
pids = subprocess.check_output(["pgrep", "--full", ours], text=True).split()
own = sum(int(re.search(r"^write_bytes: (\d+)", Path("/proc", pid, "io").read_text(), re.M)[1]) for pid in pids)
logs = [log.stat().st_size for log in Path("/var/log/pods").glob("monok8s-system_*/*/*")]
assert logs and len(pids) > 3
print(own + sum(logs), ",".join(pids))
"""


def _written(workstation):
    answers = [lab.on_node(workstation, _WRITTEN, device=device).split() for device in ("cp1", "w1")]
    return sum(int(size) for size, _ in answers), [pids for _, pids in answers]


def disk_figures(workstation, runs):
    time.sleep(_SETTLING)
    sizes, (before, processes) = [], _written(workstation)
    for _ in range(runs):
        time.sleep(_IDLE_TIME)
        after, still = _written(workstation)
        assert still == processes, "one of our processes has started again"
        sizes.append(after - before)
        before = after
    yield Figure("Written by our processes in ten idle minutes", "bytes", sizes, at_most=0)


def measure(runs, folder):
    with lab.running(folder) as workstation:
        eventually_runs(workstation, f"v{lab.OLD}", cp1="A", w1="A")
        yield from disk_figures(workstation, runs)
