"""Times the main job. Each figure is also given as a multiple of the stock `kubeadm init` inside the same run."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from bench.figures import Figure
from support.lab.workstation import Workstation, eventually

NEEDS_EMPTY_CACHES = True
ENGINE = "monok8s-bench"
FIRST, NEXT = "1.36.8", "1.37.3"
UP = ("pulumi", "up", "--yes", "--non-interactive")


def watched(workstation, *command):
    """The seconds that it takes, and the longest that it prints nothing but Pulumi's dots."""
    times, lines = [time.monotonic()], []
    with workstation.start(*command) as process:
        for line in process.stdout:
            print(line, end="", file=sys.stderr)
            lines.append(line)
            times += [time.monotonic()] * (not line.startswith("@ "))
    assert process.returncode == 0, f"{command} failed:\n{''.join(lines[-80:])}"
    times.append(time.monotonic())
    return times[-1] - times[0], max(later - earlier for earlier, later in pairwise(times))


def kubeadm_init_seconds(workstation):
    # After the upgrade, the first boot's log is among the previous ones.
    lines = workstation.ssh("cp1", "find /var/log/monok8s -name bootstrap.log -exec cat {} +").splitlines()
    first = next(line for line in lines if "[init] Using Kubernetes" in line)
    last = next(line for line in lines if "Applied essential addon: kube-proxy" in line)
    return (datetime.fromisoformat(last.split()[0]) - datetime.fromisoformat(first.split()[0])).total_seconds()


@contextmanager
def empty_caches(folder):
    """A cache and a Docker engine that have never been used."""
    if os.geteuid():
        sys.exit("Only root can start an empty Docker engine. Leave that figure out with: make bench ARGS=--warm")
    for name in ("DOCKER_HOST", "GOCACHE", "GOMODCACHE"):
        os.environ.pop(name, None)
    data, runtime = Path("/var/lib", ENGINE), Path("/run", ENGINE)
    # The set-up prefers an engine of its own once the folder exists.
    data.mkdir()
    try:
        yield {
            "MONOK8S_CACHE": str(folder / "cache"),
            "UV_CACHE_DIR": str(folder / "uv"),
            "MONOK8S_ENGINE_NAME": ENGINE,
        }
    finally:
        if (pid_file := runtime / "docker.pid").exists():
            os.kill(int(pid_file.read_text()), signal.SIGTERM)
            eventually(lambda: not pid_file.exists(), "the engine has stopped")
        if (namespace := runtime / "exec/netns/default").exists():
            subprocess.run(["umount", "--quiet", namespace], check=False)
        for used in (data, runtime):
            shutil.rmtree(used, ignore_errors=True)


def measure(_, folder):
    """Once, since empty caches take most of an hour to fill."""
    with empty_caches(folder) as variables:
        for caches in ("empty caches", "the release built"):
            workstation = Workstation(folder, "bench", **variables)
            try:
                for version, command in ((FIRST, ("make", "up", "STACK=bench")), (NEXT, UP)):
                    workstation.configure(version=version)
                    seconds, silence = watched(workstation, *command)
                    workstation.activate()
                    name = f"{' '.join(command[:2])} on {version}, with {caches}"
                    yield Figure(name, "s", [seconds], "kubeadm init", [kubeadm_init_seconds(workstation)])
                    yield Figure("  its longest silence", "s", [silence])
            finally:
                workstation.make("down")
