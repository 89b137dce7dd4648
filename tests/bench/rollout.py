"""A minor's rollout over one control plane and three workers, beside what it cannot do without.

That is the first staging, which nothing can hide, and each node's outage. The release is in the repository beforehand.
A client reads the nodes' steps five times a second. The time ends when the OSUpgrade has succeeded, add-ons and all.
"""

import time
from collections import Counter
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

from bench import lab
from bench.figures import Figure
from support.lab.client import Client

WORKERS = {f"w{number}": {"role": "worker", "board": "lab"} for number in (1, 2, 3)}
_OURS = "/apis/monok8s.io/v1alpha1/namespaces/monok8s-system"


def _seconds_in_steps(workstation):
    """By node and step. While the API is away, the last steps count."""
    client = Client(Path(workstation.environment["KUBECONFIG"]).read_text())
    seconds, steps, phase, last = Counter(), {}, "", time.monotonic()
    deadline = last + 3600
    with closing(HTTPSConnection(client.endpoint, timeout=1, context=client.context)) as connection:
        while phase != "Succeeded":
            assert phase != "Failed" and last < deadline, steps
            time.sleep(0.2)
            now = time.monotonic()
            seconds.update(dict.fromkeys(steps.items(), now - last))
            last = now
            try:
                listed, upgrade = (
                    lab.get(connection, f"{_OURS}/{p}") for p in ("osupgradeprogresses", "osupgrades/monok8s")
                )
            except (OSError, HTTPException):
                connection.close()
                continue
            if listed and upgrade:
                steps = {each["spec"]["nodeName"]: each["spec"]["step"] for each in listed["items"]}
                phase = upgrade["status"]["phase"]
    return seconds


def _once(folder):
    with lab.running(folder, **WORKERS) as workstation:
        workstation.configure(version=lab.NEW, upgrade={"paused": True})
        workstation.up()
        lab.unpause(workstation)
        began, seconds = time.monotonic(), _seconds_in_steps(workstation)
        took = time.monotonic() - began
        assert [node["status"]["nodeInfo"]["kubeletVersion"] for node in workstation.nodes().values()] == [
            f"v{lab.NEW}"
        ] * 4
    outages = sum(spent for (_, step), spent in seconds.items() if step in ("Drain", "Boot"))
    return (
        took,
        seconds["cp1", "Stage"],
        outages,
        sum(spent for (_, step), spent in seconds.items() if step == "Addons"),
    )


def measure(runs, folder):
    took, staging, outages, addons = zip(*(_once(folder / str(run)) for run in range(runs)), strict=True)
    least = list(map(sum, zip(staging, outages, strict=True)))
    yield Figure("A rollout over four nodes", "s", took, "one staging and its four outages", least, at_most=1.25)
    for name, seconds in (("the first staging", staging), ("the outages", outages), ("moving the add-ons", addons)):
        yield Figure(f"  of that, {name}", "s", seconds)
