"""A node on a sparse disk file, and a depot on loopback. Only containerd, mount, etcd and reboot are stood in for."""

import os
import shutil
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from monok8s.base import documents, files, http, paths
from monok8s.base.units import GIB
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate, layout
from monok8s.cluster import kubeadm
from monok8s.etcd import client as etcd
from monok8s.etcd.rules.quorum import Member
from monok8s.model import names
from monok8s.model.board import Board
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.runtime import containerd, runtimes
from monok8s.system.machine import Machine
from monok8s.upgrade.host import arm as arming
from monok8s.upgrade.host import journal, staged, trial
from monok8s.upgrade.host import stage as staging
from monok8s.upgrade.rules.journal import UpgradeRequest
from support.depot import wanted

OLD, NEW = "v1.34.0+00000000", "v1.34.3+11111111"
BOARD = Board(name="lab", architecture="amd64", disk="/dev/vda", interface="eth0")
DATA_SIZE = 4 * GIB
# More than any image here.
_USED = 300_000


class PowerCut(BaseException):
    """Nothing of the product may handle it."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        depot, file = self.server, self.path.rpartition("/")[2]
        asked = self.headers["Range"] if depot.ranges else None
        depot.asked.append(file)
        if file not in depot.files:
            self.send_error(404)
            return
        body = depot.files[file][wanted(asked)]
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        fault = depot.faults.pop(file, None)
        depot.sent.append(len(body) // 2 if fault else len(body))
        with suppress(ConnectionError):
            self.wfile.write(body[: depot.sent[-1]])
        if fault == "stall":
            # Until the client hangs up.
            self.rfile.read(1)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as depot:
        vars(depot).update(files={}, faults={}, asked=[], sent=[], ranges=True)
        threading.Thread(target=depot.serve_forever, args=(0.01,), daemon=True).start()
        yield depot
        depot.shutdown()


def move_paths(monkeypatch, root):
    for name, path in list(vars(paths).items()):
        if isinstance(path, Path):
            monkeypatch.setattr(paths, name, root / path.relative_to("/"))
    monkeypatch.setattr(etcd, "MANIFEST", paths.MANIFESTS / "etcd.yaml")


class Rig:
    """A control plane that runs OLD from one slot, with its fallback in the other."""

    def __init__(self, monkeypatch, root, depot, key, slot):
        self.depot, self.key, self.home, self.free, self.done = depot, key, slot, DATA_SIZE, []
        self.machine = Machine(NodeConfig(), ReleaseInfo(id=OLD, board=BOARD, images={}), slot, "boot")
        self.staged_images, self.loaded = {}, set()
        release_file = paths.RELEASE
        move_paths(monkeypatch, root)
        # It names a file in a slot.
        monkeypatch.setattr(paths, "RELEASE", release_file)
        files.write(paths.RELEASE_KEY, key.public + "\n")
        files.write(etcd.MANIFEST, "spec: {containers: [{image: 'etcd:3.6'}]}")
        files.write(paths.ETCD / "member/db", "acknowledged")
        self.disk = paths.DISK
        files.write(paths.DISK, b"")
        os.truncate(paths.DISK, layout.fixed("rootfsB").start + 3 * GIB + DATA_SIZE)
        with disks.opened(paths.DISK) as disk:
            disk.set_boot_state(bootstate.BootState(slot, slot.other, "install"))
            for partition in map(layout.fixed, ("kernelA", "rootfsA", "kernelB", "rootfsB")):
                disk.write(partition.start, partition.name.encode() * 1000)

        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=DATA_SIZE, free=self.free))
        monkeypatch.setattr(http, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: None))
        monkeypatch.setattr(staged, "run", self._mount)
        monkeypatch.setattr(staged, "succeeds", lambda *_: False)
        monkeypatch.setattr(containerd, "prune", lambda _, kept: self.done.append(("prune", *kept)))
        monkeypatch.setattr(runtimes, "load", self._load)
        monkeypatch.setattr(containerd, "missing", lambda names: [name for name in names if name not in self.loaded])
        monkeypatch.setattr(etcd, "snapshot", lambda file: file.write_text("snapshot"))
        self.members = [Member(name="monok8s", id="1", address="127.0.0.1", healthy=True, version="3.6.0")]
        monkeypatch.setattr(etcd, "members", lambda: self.members)
        monkeypatch.setattr(kubeadm, "live_configuration", lambda: {"kind": "ClusterConfiguration"})
        monkeypatch.setattr(arming, "run", self.done.append)

    def _load(self, _runtime, release, _root):
        self.done.append(("load", release.id))
        self.loaded |= {image.content_name for image in release.images.values()}

    def _mount(self, program, *arguments):
        if program == "mount":
            assert arguments[-2].name == f"rootfs{self.home.other}"
            release = ReleaseInfo(id=NEW, board=BOARD, images=self.staged_images)
            files.save(arguments[-1] / paths.RELEASE.relative_to("/"), release)

    def publish(self, bundle, manifest=None, key=None):
        signed = documents.encode(manifest or bundle.manifest)
        self.depot.files = bundle.packed | {names.MANIFEST: signed, names.SIGNATURE: (key or self.key).sign(signed)}

    def request(self, attempt="1", **fields):
        url = f"http://127.0.0.1:{self.depot.server_port}/bundle"
        return UpgradeRequest(release=NEW, bundle_url=url, attempt=attempt, **{"flash_profile": "fast"} | fields)

    def stage(self, **fields):
        staging.stage(self.machine, self.request(**fields))

    def arm(self, **fields):
        arming.arm(self.machine, self.request(**fields))

    def reboot(self):
        """The firmware's choice, and the first step of `ctl init`."""
        with disks.opened(paths.DISK) as disk:
            choice = bootstate.choose(disk.read_record, disk.erase_record)
        release = ReleaseInfo(id=OLD if choice.slot is self.home else NEW, board=BOARD, images={})
        self.machine = self.machine._replace(release=release, slot=choice.slot, boot_id=self.machine.boot_id + "+")
        trial.recover(self.machine)
        return choice.slot

    @property
    def journal(self):
        return journal.read()

    @property
    def boot_state(self):
        with disks.opened(paths.DISK) as disk:
            return disk.boot_state()

    @property
    def marked(self):
        with disks.opened(paths.DISK) as disk:
            return disk.read_record(bootstate.TRIAL) != bootstate.ERASED

    def contents(self, slot):
        with disks.opened(paths.DISK) as disk:
            return [disk.read(layout.fixed(f"{kind}{slot}").start, _USED) for kind in ("kernel", "rootfs")]

    def holds(self, bundle):
        return all(map(bytes.startswith, self.contents(self.home.other), bundle.plain.values()))

    def assert_safe_at_home(self):
        """The running slot is as it was made, and the next boot starts it."""
        made = [(f"{kind}{self.home}".encode() * 1000).ljust(_USED, b"\0") for kind in ("kernel", "rootfs")]
        assert self.contents(self.home) == made
        assert (self.boot_state.committed, self.boot_state.install, self.marked) == (self.home, "install", False)
