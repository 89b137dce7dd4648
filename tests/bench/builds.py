"""`make release` after one changed line in node-runtime, beside the first one on an empty engine with empty caches."""

import secrets

from bench.figures import Figure, timed
from bench.main_job import empty_caches
from support.lab.workstation import Workstation

NEEDS_EMPTY_CACHES = True


def _both(folder):
    with empty_caches(folder) as variables:
        workstation = Workstation(folder, "unused", **variables)
        (workstation.checkout / "build.env.work").write_text("BOARD=lab\nKUBE_VERSION=1.33.4\n")
        # The virtualenv and the engine are no part of a build.
        workstation.make("venv")
        workstation.run(".venv/bin/python", "-m", "tools", "run", "release", "true")
        full = timed(lambda: workstation.make("release"))
        with (workstation.checkout / "node-runtime/monok8s/hardware/leds.py").open("a") as source:
            source.write(f"CHANGE = {secrets.token_hex()!r}\n")
        return timed(lambda: workstation.make("release")), full


def measure(runs, folder):
    again, full = zip(*(_both(folder / str(run)) for run in range(runs)), strict=True)
    yield Figure("A build after a change to node-runtime", "s", again, "a full build", full, at_most=1 / 5)
