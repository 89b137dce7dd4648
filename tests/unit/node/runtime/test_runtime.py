"""One suite for both runtimes: the real containerd, and CRI-O's real store under skopeo with a stand-in for crictl."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.model.flavor import Flavor
from monok8s.model.release import Image, ReleaseInfo
from monok8s.runtime import runtimes
from monok8s.system import services
from monok8s_pulumi.build.fetch import oci
from monok8s_pulumi.workstation import boards, sources
from support import crictl
from support.build import mirror
from unit.node.rig import BOARD, NEW, OLD

AGENT, API = "localhost/monok8s/node-control:local", "k8s.test/kube-apiserver"


class Containerd:
    program = "containerd"

    @contextmanager
    def running(self, folder, monkeypatch):
        # These two would reach outside the folder.
        disabled = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
        (folder / "config.toml").write_text(f"version = 2\ndisabled_plugins = {json.dumps(disabled)}\n")
        places = [f"--root={folder}/root", f"--state={folder}/state", f"--address={folder}/socket"]
        monkeypatch.setenv("CONTAINERD_ADDRESS", f"{folder}/socket")
        monkeypatch.setenv("CONTAINERD_SNAPSHOTTER", "native")
        command = ["containerd", f"--config={folder}/config.toml", *places]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
            try:
                yield
            finally:
                daemon.terminate()

    def _row(self, name):
        return run("ctr", "--namespace=k8s.io", "images", "list", f"name=={name}").splitlines()[1].split()

    def identity(self, name):
        return self._row(name)[2]

    def is_pinned(self, name):
        return "io.cri-containerd.pinned=pinned" in self._row(name)[-1]

    def give_a_container(self, name):
        run("ctr", "--namespace=k8s.io", "containers", "create", name, "user")


class Crio:
    program = "skopeo"

    @contextmanager
    def running(self, folder, monkeypatch):
        settings = f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/root"\nrunroot = "{folder}/run"\n'
        (folder / "storage.conf").write_text(settings)
        (folder / "crictl").write_text(f"#!{sys.executable} -IS\n{Path(crictl.__file__).read_text()}")
        (folder / "crictl").chmod(0o755)
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", f"{folder}/storage.conf")
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        yield

    def _record(self, name):
        return next(image for image in crictl.records("images")[1] if name in image.get("names", ()))

    def identity(self, name):
        return self._record(name)["id"]

    def is_pinned(self, name):
        settings = tomllib.loads((sources.ROOT / "image/alpine/etc/crio/crio.conf").read_text())
        starts = tuple(pattern[:-1] for pattern in settings["crio"]["image"]["pinned_images"] if pattern[-1] == "*")
        return any(one.startswith(starts) for one in self._record(name)["names"])

    def give_a_container(self, name):
        container = {"id": "c" * 64, "image": self.identity(name), "layer": "d" * 64, "metadata": "running"}
        crictl.records("containers")[0].write_text(json.dumps([container]))


class Node:
    def __init__(self, flavor, store, root):
        self.flavor, self.store, self.root = flavor, store, root
        self.runtime = runtimes.of(self.release(OLD))

    def release(self, identity, *names):
        """Each of its images is unlike any other release's."""
        images = {}
        for name in names:
            program = hashlib.sha256(f"{identity} {name}".encode()).digest()
            config, layers = mirror.small_image(boards.workstation_architecture(), {"program": program})
            images[name] = msgspec.convert(oci.write(name, config, layers, self.root), Image)
        return ReleaseInfo(id=identity, board=BOARD, images=images, flavor=self.flavor)

    def boot(self, release):
        runtimes.load(self.runtime, release, self.root)
        self.runtime.tag(list(release.images.values()))
        return release


@contextmanager
def started(flavor, monkeypatch, tmp_path):
    store = Crio() if flavor is Flavor.ALPINE else Containerd()
    if os.geteuid() or not shutil.which(store.program):
        pytest.skip(f"needs root and {store.program}")
    asked = []
    monkeypatch.setattr(services, "start", asked.append)
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, store.running(Path(folder), monkeypatch):
        node = Node(flavor, store, tmp_path)
        node.runtime.start()
        assert asked == [node.runtime.SERVICE]
        yield node


@pytest.fixture(params=list(Flavor))
def node(request, monkeypatch, tmp_path):
    with started(request.param, monkeypatch, tmp_path) as node:
        yield node


def test_staging_moves_no_tag_and_each_boot_points_it_at_its_own_slots_image(node):
    old, new = node.boot(node.release(OLD, AGENT)), node.release(NEW, AGENT, f"{API}:new")
    running = node.store.identity(AGENT)
    runtimes.load(node.runtime, new, node.root)
    assert node.store.identity(AGENT) == running
    assert node.runtime.missing([f"{API}:new", AGENT, "k8s.test/absent:1"]) == [f"{API}:new", "k8s.test/absent:1"]
    assert all(node.store.is_pinned(image.content_name) for one in (old, new) for image in one.images.values())

    # What is there is not read again.
    shutil.rmtree(node.root / oci.FOLDER)
    node.boot(new)
    assert node.store.identity(AGENT) == node.store.identity(new.images[AGENT].content_name) != running
    assert node.runtime.missing(new.images) == []
    node.boot(old)
    assert node.store.identity(AGENT) == running


def test_pruning_drops_only_what_no_slot_pod_or_add_on_needs(node):
    names = [f"{API}:old", "k8s.test/pause:old", "k8s.test/kube-proxy:old"]
    old, new = node.boot(node.release(OLD, *names)), node.boot(node.release(NEW, f"{API}:new"))
    node.store.give_a_container(names[1])
    node.runtime.prune(new, [names[2], "k8s.test/absent:1"])
    contents = [image.content_name for image in old.images.values()]
    assert node.runtime.missing([*names, *contents, *new.images]) == [names[0], contents[0]]
    node.boot(old)
    assert node.runtime.missing(names) == []


def test_a_damaged_archive_is_a_failure_and_leaves_no_image(node):
    release = node.release(OLD, AGENT)
    image = release.images[AGENT]
    os.truncate(node.root / image.archive, 2000)
    with pytest.raises(Failure):
        runtimes.load(node.runtime, release, node.root)
    assert node.runtime.missing([image.content_name]) == [image.content_name]
    node.runtime.remove_containers()


def test_crio_stops_every_container_even_if_its_pod_cannot_be_removed(monkeypatch, tmp_path, caplog):
    with started(Flavor.ALPINE, monkeypatch, tmp_path) as node:
        node.boot(node.release(OLD, AGENT))
        node.store.give_a_container(AGENT)
        node.runtime.remove_containers()
        assert [container["metadata"] for container in crictl.records("containers")[1]] == ["exited"]
        assert "no network" in caplog.text


def test_a_stored_release_without_a_flavor_has_containerd():
    stored = json.loads(documents.encode(ReleaseInfo(id=OLD, board=BOARD, images={})))
    del stored["flavor"]
    own = runtimes.of(documents.decode(json.dumps(stored), ReleaseInfo, "release.json"))
    assert (own.SERVICE, own.SOCKET) == ("containerd", "unix:///run/containerd/containerd.sock")
