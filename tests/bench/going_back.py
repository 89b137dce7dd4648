"""`pulumi up` of two nodes to the patch in their idle slots, beside one to another patch that is built already."""

from bench import lab
from bench.figures import Figure, timed
from support.lab.cluster import eventually_runs

# The last run has left the other patch there.
_ZERO = (
    "dd if=/dev/zero of=/dev/monok8s/rootfsB bs=4M count=200 oflag=direct && "
    "dd if=/dev/zero of=/dev/monok8s/kernelB bs=4M count=4 oflag=direct"
)


def _go(workstation, version, slot):
    workstation.configure(version=version)
    seconds = timed(workstation.up)
    eventually_runs(workstation, f"v{version}", cp1=slot, w1=slot)
    return seconds


def _away(workstation):
    for device in ("cp1", "w1"):
        workstation.ssh(device, _ZERO)
    return _go(workstation, lab.EARLIER, "B")


def measure(runs, folder):
    with lab.running(folder) as workstation:
        lab.built(workstation, lab.EARLIER)
        away, back = zip(*((_away(workstation), _go(workstation, lab.OLD, "A")) for _ in range(runs)), strict=True)
    yield Figure("Going back to the idle slot's release", "s", back, "to another built one", away, at_most=3 / 4)
