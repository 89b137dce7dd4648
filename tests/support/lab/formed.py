"""Formed clusters, saved once for each version of the source, from which a test starts with no flash and no kubeadm."""

import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from ipaddress import IPv4Network
from typing import NamedTuple

from monok8s_pulumi.build import bundles, recipe
from monok8s_pulumi.lab.lab import Lab
from monok8s_pulumi.workstation import boards, cache, sources
from support.lab.cluster import eventually_runs, pods_run_since
from support.lab.workstation import ROOT, Workstation, eventually

VERSION = "1.33.4"
VIRTUAL_IP = "10.213.77.100"
_CONTROL_PLANE = {"role": "control-plane", "board": "lab"}


class Shape(NamedTuple):
    name: str
    # Certificates name the addresses, so a saved cluster needs its subnet again. Labs take theirs from the low end.
    subnet: str
    changes: dict

    @property
    def stack(self):
        return f"test-saved-{self.name}"

    @property
    def lab(self):
        return Lab.of("monok8s", self.stack)


LONE = Shape("lone", "10.213.75.0/24", {"devices": {"w1": None}})
PAIR = Shape("pair", "10.213.76.0/24", {})
HA = Shape(
    "ha",
    "10.213.77.0/24",
    {"cluster": {"virtualIP": VIRTUAL_IP}, "devices": {"cp2": _CONTROL_PLANE, "cp3": _CONTROL_PLANE}},
)


def _copy_disk(workstation, device, saved, source, target):
    """Inside a container, since only root may enter a volume."""
    name = workstation.container(device)
    image = workstation.run("docker", "inspect", "--format={{.Image}}", name).strip()
    mounts = (f"--volume={name}:/disk", f"--volume={saved}:/saved", "--security-opt=label=disable")
    # The loop device holds the lock until the last boot's filesystems are gone.
    copy = (source, "cp", "--sparse=always", source, target)
    workstation.run("docker", "run", "--rm", "--network=none", *mounts, "--entrypoint=flock", image, *copy)


def _create_network(shape):
    """Returns the image of its devices."""
    bundles.ensure_image(firmware := recipe.part("lab", boards.find("lab")))
    shape.lab.create_network(IPv4Network(shape.subnet), (), firmware.tag)
    return firmware.tag


def _form_and_save(workstation, shape, saved):
    workstation.configure(version=VERSION, **shape.changes)
    _create_network(shape)
    workstation.make("up")
    found = shape.lab.devices()
    eventually_runs(workstation, f"v{VERSION}", **dict.fromkeys(found, "A"))
    for name in found:
        shape.lab.stay_off(name)
    with ThreadPoolExecutor(len(found)) as pool:
        list(pool.map(lambda name: workstation.attempt("monok8s", "ssh", name, "--", "poweroff"), found))
    eventually(lambda: not any(each["State"]["Running"] for each in shape.lab.devices().values()), "all are off")
    saved.mkdir()
    for name in found:
        _copy_disk(workstation, name, saved, "/disk/disk.img", f"/saved/{name}.img")
        workstation.run("docker", "cp", f"{workstation.container(name)}:/medium/seed.json", saved / f"{name}.seed")
    addresses = {name: each["Config"]["Labels"]["io.monok8s.address"] for name, each in found.items()}
    (saved / "devices.json").write_text(json.dumps(addresses))
    shutil.copytree(workstation.state, saved / "state")
    for file in (workstation.stack_file, workstation.lock_file):
        shutil.copy(file, saved)
    shape.lab.remove()


def _saved(workstation, shape):
    """Each shape keeps one copy, which takes some GiB."""
    inputs = (sources.digest((*sources.BUILD_DIRECTORIES, "components")), (ROOT / "__main__.py").read_text(), shape)
    # A lock file warns once it is a month old.
    inputs += (f"{datetime.now(UTC):%Y-%W}",)
    entry = (
        cache.directory() / "saved-clusters" / f"{shape.name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    )
    for outdated in set(entry.parent.glob(f"{shape.name}-*")) - {entry}:
        shutil.rmtree(outdated)
    return cache.made(entry, lambda partial: _form_and_save(workstation, shape, partial))


def _start(workstation, shape, saved):
    devices = json.loads((saved / "devices.json").read_text())
    shutil.rmtree(workstation.state, ignore_errors=True)
    shutil.copytree(saved / "state", workstation.state)
    for file in (workstation.stack_file, workstation.lock_file):
        shutil.copy(saved / file.name, file)
    cache.kubeconfig(shape.stack).unlink(missing_ok=True)
    image, began = _create_network(shape), datetime.now(UTC)

    def switch_on(name):
        shape.lab.create_device(name, devices[name], (), image)
        workstation.run("docker", "cp", saved / f"{name}.seed", f"{workstation.container(name)}:/medium/seed.json")
        _copy_disk(workstation, name, saved, f"/saved/{name}.img", "/disk/disk.img")
        shape.lab.power_on(name)

    with ThreadPoolExecutor(len(devices)) as pool:
        booting = pool.map(switch_on, devices)
        workstation.select_stack()
        list(booting)
    eventually(lambda: pods_run_since(workstation, began), "every pod has started again")
    eventually_runs(workstation, f"v{VERSION}", **dict.fromkeys(devices, "A"))


@contextmanager
def started(shape, tmp_path_factory):
    """An activated workstation and its healthy cluster. With KEEP_LAB, the last test's lab stays."""
    workstation = Workstation(tmp_path_factory.mktemp(shape.name), shape.stack)
    # A run that was killed leaves its lab.
    shape.lab.remove()
    try:
        _start(workstation, shape, _saved(workstation, shape))
        yield workstation
    finally:
        if not os.environ.get("KEEP_LAB"):
            workstation.discard()
