"""The agent and the host's `ctl hop stage` with its children, while NEW is staged into a blank slot.

Their proportional set sizes are added up twenty times a second. That includes the pages of their programs' files, which
the kernel may drop; so the anonymous part is given too.
"""

import json

from bench import lab
from bench.figures import Figure

_SAMPLE = r"""
import re, subprocess, sys, time
from pathlib import Path
from monok8s.base import paths

def family(pid):
    children = (child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split())
    return [pid, *(member for child in children for member in family(child))]

def kib(pid, field):
    found = re.search(rf"^{field}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    return int(found[1]) if found else 0

subprocess.run("dd if=/dev/zero of=/dev/monok8s/rootfsB bs=4M count=300 oflag=direct", shell=True, check=True)
agent = subprocess.check_output(["pgrep", "--full", "/ctl agent"], text=True).strip()
stage = subprocess.Popen(["ctl", "hop", "stage"], stdin=subprocess.PIPE)
stage.stdin.write(bytes.fromhex(sys.argv[1]) + b"\n")
stage.stdin.close()
samples = []
while stage.poll() is None:
    try:
        pids = family(agent) + family(stage.pid)
        samples.append([sum(kib(pid, field) for pid in pids) / 1024 for field in ("Pss", "Pss_Anon")])
    except OSError:
        continue
    time.sleep(0.05)
assert stage.returncode == 0
paths.JOURNAL.unlink()
print(*map(max, zip(*samples)))
"""


def figures(workstation, runs):
    request = json.dumps(lab.stage_request(workstation)).encode().hex()
    peaks = [map(float, lab.on_node(workstation, _SAMPLE, request).split()) for _ in range(runs)]
    whole, anonymous = zip(*peaks, strict=True)
    yield Figure("The agent's peak while it stages, with its children", "MiB", whole, at_most=64)
    yield Figure("  of that, anonymous", "MiB", anonymous)


def measure(runs, folder):
    with lab.one_control_plane(folder) as workstation:
        lab.settle(workstation)
        yield from figures(workstation, runs)
