"""`pulumi up` of two nodes to the patch in their idle slots, beside one to another patch that is built already."""

from bench import lab
from bench.figures import Figure, timed
from support.lab.cluster import eventually_runs


def _go(workstation, version, slot):
    workstation.configure(version=version)
    seconds = timed(workstation.up)
    eventually_runs(workstation, f"v{version}", cp1=slot, w1=slot)
    return seconds


def measure(runs, folder):
    with lab.running(folder) as workstation:
        for version in lab.EARLIER:
            lab.built(workstation, version)
        # The idle slots hold the other of the two.
        others = (lab.EARLIER[run % 2] for run in range(runs))
        away, back = zip(*((_go(workstation, v, "B"), _go(workstation, lab.OLD, "A")) for v in others), strict=True)
    yield Figure("Going back to the idle slot's release", "s", back, "to another built one", away, at_most=3 / 4)
