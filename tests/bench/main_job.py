"""Times the main job. Each figure is also given as a multiple of the stock `kubeadm init` inside the same run."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from bench.figures import Figure
from support.lab.workstation import Workstation, eventually

NEEDS_EMPTY_CACHES = True
ENGINE = "monok8s-bench"
BUILD_NEXT = (
    "from monok8s.model.versions import Version; from monok8s_pulumi.config import ImageConfig;"
    "from monok8s_pulumi.build import bundles, recipe;"
    "bundles.ensure_image(recipe.Recipe.of(Version(1, 34, 3), ImageConfig()).root('lab'))"
)


def timed(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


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
    """Once, since empty caches take a quarter of an hour to fill."""
    with empty_caches(folder) as variables:
        workstation = Workstation(folder, "bench", **variables)

        def figure(name, action):
            return Figure(name, "s", [timed(action)], "kubeadm init", [kubeadm_init_seconds(workstation)])

        try:
            yield figure("make up, with empty caches", lambda: workstation.make("up"))
            workstation.make("down")
            yield figure("make up, with the release built", lambda: workstation.make("up"))
            workstation.run("python", "-c", BUILD_NEXT)
            workstation.run("pulumi", "config", "set", "version", "1.34.3")
            yield figure("1.33.4 to 1.34.3, with both built", workstation.up)
        finally:
            workstation.discard()
