"""The half of a hop before the reboot. The node serves all the while, and its own slot is never written."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from monok8s.host import checkpoint, containerd, etcd, files, journal, kubeadm, paths, signatures, transfer
from monok8s.host import disk as disks
from monok8s.host.machine import Machine
from monok8s.host.process import run, succeeds
from monok8s.model import bootstate, names
from monok8s.model.errors import Failure
from monok8s.model.journal import HopRequest, Journal, Stage
from monok8s.model.layout import GIB, MIB, Slot
from monok8s.model.release import ReleaseInfo

log = logging.getLogger(__name__)
SAVED_CONFIGURATION = paths.HOP / "cluster-configuration.yaml"
_LOCK = paths.RUN / "hop.lock"


@contextmanager
def _failing_the_hop() -> Iterator[None]:
    try:
        yield
    except transfer.Unreachable as fault:
        journal.update(detail=str(fault))
        raise
    except (Failure, OSError) as fault:
        journal.update(stage=Stage.FAILED, detail=str(fault))
        raise


@contextmanager
def _mounted(slot: Slot) -> Iterator[Path]:
    folder = paths.RUN / "staged"
    folder.mkdir(exist_ok=True)
    run("mount", "-t", "erofs", "-o", "ro", paths.DISK.with_name(f"rootfs{slot}"), folder)
    try:
        yield folder
    finally:
        run("umount", folder)


def _require_room(needed: int) -> None:
    if (free := shutil.disk_usage(paths.STATE).free) < needed:
        raise Failure(f"the data partition has {free // MIB} MiB free and the hop needs {needed // MIB}; free some")


def _write_slot(machine: Machine, request: HopRequest) -> None:
    bundle, slot = request.bundle_url.rstrip("/"), machine.slot.other
    manifest = signatures.verified(
        transfer.fetch(f"{bundle}/{names.MANIFEST}"),
        transfer.fetch(f"{bundle}/{names.SIGNATURE}"),
        paths.RELEASE_KEY.read_text().strip(),
    )
    manifest.require(request.release, machine.release.board)
    placed = manifest.placed(slot)
    # The images lie both packed and unpacked, and etcd once as a snapshot and once as a copy.
    _require_room(manifest.root.size + 2 * etcd.size() + GIB // 4)
    # A stage that was killed may have left the slot mounted.
    succeeds("umount", paths.RUN / "staged")
    with disks.opened(paths.DISK) as disk:
        # Nothing may start the slot while it is half written. A node that runs on its fallback commits it here.
        disk.erase_record(bootstate.TRIAL)
        disk.set_boot_state(disk.boot_state()._replace(committed=machine.slot, fallback=None))
        for image, partition in placed:
            journal.update(detail=f"writing {partition.name}")
            disk.write_image(image, partition, transfer.download(f"{bundle}/{image.file}", image.file_size))
        disk.erase_record(bootstate.BAD[slot])


def stage(machine: Machine, request: HopRequest) -> None:
    with files.locked(_LOCK):
        if earlier := journal.read():
            if earlier.is_open:
                raise Failure(f"the hop to {earlier.release} has not ended")
            if earlier.attempt == request.attempt and earlier.stage is not Stage.STAGING:
                return
        begun = Journal(
            stage=Stage.STAGING,
            attempt=request.attempt,
            release=request.release,
            slot=machine.slot.other,
            from_release=machine.release.id,
        )
        files.save(paths.JOURNAL, begun)
        with _failing_the_hop():
            if paths.HOP.exists():
                shutil.rmtree(paths.HOP)
            paths.HOP.mkdir(mode=0o700)
            _write_slot(machine, request)
            journal.update(detail="loading the container images")
            with _mounted(begun.slot) as root:
                release = files.load(root / paths.RELEASE.relative_to("/"), ReleaseInfo)
                if not release:
                    raise Failure(f"the root of {request.release} has no {paths.RELEASE}")
                containerd.load(release, root)
            if machine.config.is_control_plane:
                files.write(SAVED_CONFIGURATION, yaml.safe_dump(kubeadm.live_configuration()))
        journal.update(stage=Stage.STAGED, detail="")


def arm(machine: Machine, request: HopRequest) -> None:
    with files.locked(_LOCK):
        hop = journal.read()
        if not hop or hop.attempt != request.attempt or hop.stage not in (Stage.STAGED, Stage.ARMED):
            raise Failure(f"{request.release} is not staged")
        if hop.stage is Stage.STAGED:
            with _failing_the_hop():
                if machine.config.is_control_plane:
                    etcd.snapshot(paths.HOP / "snapshot.db")
                checkpoint.save()
            os.sync()
            journal.update(stage=Stage.ARMED, armed_in_boot=machine.boot_id)
        with disks.opened(paths.DISK) as disk:
            disk.write_record(bootstate.TRIAL, bootstate.trial_mark(hop.slot))
        log.info("rebooting to try %s in slot %s", hop.release, hop.slot)
        run("reboot")
