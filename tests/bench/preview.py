"""`pulumi preview` with no change.

With two devices it is a lab's stack, beside a program that only registers what the state holds. With 20 and 200, the
engine and the program are real, and steps, Docker and the cluster are stood in for.
"""

import http.server
import json
import os
import subprocess
import sys
import threading
import time
from unittest import mock

from bench import lab
from bench.figures import Figure, timed
from integration.components.engine import Checkout, NodeList
from integration.components.mocked import KEYS_TEXT
from monok8s_pulumi.build.fetch import lockfile
from support.build.debian import pin_stand_ins

_BARE = """
import importlib, json, pulumi

for module in ("pulumi_command.local", "pulumi_docker", "pulumi_kubernetes"):
    importlib.import_module(module)

def revived(value):
    return pulumi.Output.secret(json.loads(value["plaintext"])) if "plaintext" in value else value

made = {}
for found in json.load(open("bare.json"), object_hook=revived)["deployment"]["resources"]:
    kind, name, inputs = found["type"], found["urn"].rpartition("::")[2], found.get("inputs", {})
    if kind == "pulumi:pulumi:Stack" or name.startswith("default"):
        continue
    provider = found.get("provider", "").rpartition("::")[0]
    options = pulumi.ResourceOptions(
        parent=made.get(found["parent"]),
        provider=made.get(provider),
        depends_on=[made[urn] for urn in found.get("dependencies", ()) if urn in made],
        version=None if provider in made else provider.partition("default_")[2].replace("_", ".") or None,
    )
    if kind.startswith("pulumi:providers:"):
        made[found["urn"]] = pulumi.ProviderResource(kind.rpartition(":")[2], name, inputs, options)
    elif found["custom"]:
        made[found["urn"]] = pulumi.CustomResource(kind, name, inputs, options)
    else:
        made[found["urn"]] = pulumi.ComponentResource(kind, name, None, options)
"""
# From a small process, since a child's peak starts at its parent's.
_PREVIEW = """
import resource, subprocess
subprocess.run(["pulumi", "preview", "--json"], check=True)
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, sep="\\n")
"""


def figures(workstation, runs):
    (workstation.checkout / "bare.json").write_text(workstation.run("pulumi", "stack", "export", "--show-secrets"))
    program = workstation.checkout / "__main__.py"
    own, seconds = program.read_text(), ([], [])
    for run in range(runs):
        for text, found in zip((_BARE, own), seconds, strict=True):
            program.write_text(text)
            assert run or workstation.changes() == {}
            found.append(timed(workstation.preview))
    yield Figure("A preview of 2 devices", "s", seconds[1], "a bare program", seconds[0], at_most=1.5)


def _previews(size, runs, folder, api):
    """The seconds, and the MiB of the largest process."""
    folder.mkdir()
    checkout = Checkout(folder, api.server_port)
    roles = ["control-plane", *["worker"] * (size - 1)]
    devices = {
        f"n{n}": {"role": role, "board": "lab", "address": f"10.9.0.{n}/24"} for n, role in enumerate(roles, start=2)
    }
    checkout.configure(version="1.33.4", devices=devices)
    checkout.pulumi("config", "set", "--secret", "keys", KEYS_TEXT)
    checkout.env["PULUMI_SKIP_CHECKPOINTS"] = "true"
    checkout.pulumi("up", "--yes", "--skip-preview", "--non-interactive", "--parallel=8")
    for _ in range(runs):
        began = time.monotonic()
        printed = subprocess.check_output([sys.executable, "-c", _PREVIEW], cwd=folder, env=checkout.env, text=True)
        took, (plan, _, peak) = time.monotonic() - began, printed.rstrip().rpartition("\n")
        assert json.loads(plan)["changeSummary"].keys() == {"same"}
        yield took, int(peak) / 1024


def growth(runs, folder):
    lock = mock.patch.dict(os.environ, {lockfile.VARIABLE: str(folder / lockfile.NAME)})
    with lock, http.server.HTTPServer(("127.0.0.1", 0), NodeList) as api:
        pin_stand_ins()
        api.release = None
        threading.Thread(target=api.serve_forever, daemon=True).start()
        few, many = (list(zip(*_previews(size, runs, folder / str(size), api), strict=True)) for size in (20, 200))
        api.shutdown()
    yield Figure("A preview of 200 devices", "s", many[0], "20", few[0], at_most=10)
    yield Figure("  its largest process", "MiB", many[1], "20", few[1], at_most=10)


def measure(runs, folder):
    with lab.running(folder) as workstation:
        yield from figures(workstation, runs)
    yield from growth(runs, folder)
