"""`pulumi up` of two nodes to the patch in their idle slots, beside one to another patch that is built already."""

from bench import lab
from bench.figures import Figure, timed
from monok8s.base import paths
from monok8s.boot.rules import layout
from support.lab.cluster import eventually_runs

# The last run has left the other patch there.
_ZERO = " && ".join(
    f"dd if=/dev/zero of={paths.DISK} bs=1M seek={layout.fixed(name).start >> 20} count={mib} oflag=direct"
    for name, mib in (("kernelB", 16), ("rootfsB", 800))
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
