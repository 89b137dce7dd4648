"""Labs for benchmarks."""

import json
import time
from contextlib import contextmanager
from pathlib import Path

from monok8s.model import minors
from support.lab import workstation as workstations
from support.lab.cluster import eventually_runs
from support.lab.workstation import eventually

OLD, NEW = (minor.patch.bare for minor in minors.ALL[-2:])
# The patch before OLD.
EARLIER = f"{OLD.rpartition('.')[0]}.{int(OLD.rpartition('.')[2]) - 1}"
DEPOT = "/var/lib/monok8s-depot"
_SETTLING = 20
_BUILD = """
import sys
from monok8s.model.versions import Version
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build import recipe
print(bundles.built(recipe.Recipe.of(Version.parse(sys.argv[1]), ImageConfig()), "lab"))
"""


def built(workstation, version):
    """The directory of its bundle for the board `lab`."""
    return Path(workstation.run(".venv/bin/python", "-c", _BUILD, version).splitlines()[-1])


@contextmanager
def running(folder, **devices):
    workstation = workstations.Workstation(folder, "bench")
    workstation.configure(version=OLD, devices=devices)
    workstation.make("down")
    try:
        workstation.make("up")
        yield workstation
    finally:
        workstation.discard()


@contextmanager
def one_control_plane(folder):
    """It runs OLD, and a paused rollout has put NEW into its depot."""
    with running(folder, w1=None) as workstation:
        workstation.configure(version=NEW, upgrade={"paused": True, "flashProfile": "fast"})
        workstation.up()
        yield workstation


def unpause(workstation):
    patch = '--patch={"spec":{"paused":false}}'
    workstation.run("kubectl", "patch", "osu", "monok8s", "--namespace=monok8s-system", "--type=merge", patch)


def await_boot(workstation):
    eventually(lambda: workstation.device_status("cp1").get("bootstrapped"), "it has booted")


def settle(workstation):
    # After a power cut, the pods' status is stale until the kubelet reports again.
    await_boot(workstation)
    time.sleep(_SETTLING)
    eventually_runs(workstation, f"v{OLD}", cp1="A")


def new_release(workstation):
    """Its entry in the depot's catalog."""
    listed = json.loads(workstation.ssh("cp1", f"cat {DEPOT}/catalog.json"))["releases"]
    return next(entry for entry in listed if entry["id"].startswith(f"v{NEW}+"))


def stage_request(workstation):
    entry = new_release(workstation)
    url = f"http://127.0.0.1:7480/{entry['url']}"
    return {"format": 1, "release": entry["id"], "bundleUrl": url, "attempt": "bench", "flashProfile": "fast"}


def on_node(workstation, program, *arguments, device="cp1"):
    return workstation.run("monok8s", "ssh", device, "--", " ".join(["python3", "-", *arguments]), stdin=program)


def get(connection, path):
    connection.request("GET", path)
    response = connection.getresponse()
    body = response.read()
    return json.loads(body) if body and response.status == 200 else None
