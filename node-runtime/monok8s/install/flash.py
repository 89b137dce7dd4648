"""Flashes a disk: partitions it, writes slot A and the node's configuration, and makes it bootable."""

import logging
import os
import re
import secrets
import tempfile
from pathlib import Path
from typing import IO

from monok8s.base import documents, files, paths, streams
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.base.units import MIB
from monok8s.boot import disk as disks
from monok8s.boot import filesystems, loaders, luks
from monok8s.boot.rules import bootstate, layout
from monok8s.install.rules import install
from monok8s.model import clusterenv
from monok8s.model.board import Board
from monok8s.model.slot import Slot
from monok8s.release import images
from monok8s.system.disks import examine, sector_size

log = logging.getLogger(__name__)
DATA_FORMAT = "1"


def survey(path: Path, board: Board | None = None) -> install.Survey:
    """Inspects a disk without writing: which install it holds, whether it holds data, and its fingerprint."""
    if not path.exists():
        raise Failure(f"the device has no disk {path}; set its `disk`")
    if re.fullmatch(r"mmcblk\d+(boot\d|rpmb)", path.resolve().name):
        raise Failure(f"{path} is a hardware area of an eMMC, not its disk; set `disk` to the whole one")
    if (sector := sector_size(path)) != layout.SECTOR and not (board and board.is_generic and sector == 4096):
        raise Failure(f"{path} has sectors of {sector} bytes and monok8s needs {layout.SECTOR}; use another disk")
    with disks.opened(path) as disk:
        layout.data(disk.size)
        # A board's firmware is no user's data, so its area is left to wipefs, which knows a filesystem from code.
        samples = [
            disk.read(0, layout.TABLE_END),
            disk.read(layout.FIRST_USABLE, MIB),
            disk.read_record(bootstate.IDENTITY),
            disk.read(disk.size - MIB, MIB),
        ]
        found = install.find_install(disk.read_record)
    holds_data, fingerprint = examine(path, samples)
    if layout.is_rescue_only(samples[0]):
        found, holds_data = None, False
    return install.Survey(install=found, holds_data=holds_data, fingerprint=fingerprint)


def _lay_out_boot(directory: Path, request: install.FlashRequest, stream: IO[bytes]) -> bytes:
    """Returns the rescue system's seed, if the release has a rescue system."""
    if not (image := request.manifest.boot):
        return b""
    with tempfile.NamedTemporaryFile() as archive:
        images.unpack(image, streams.take(stream, image.file_size), archive.write)
        archive.flush()
        run("tar", "--extract", "--touch", "--file", archive.name, "--directory", directory)
    # The rescue system must answer as this device even when the data partition is lost.
    network = clusterenv.parse(request.cluster_env.encode(), "cluster.env").network
    seed = install.Seed(
        authorized_key="\n".join(request.authorized_keys),
        host_key=request.encryption.rescue_key if request.encryption else request.host_key,
        address=network.management_cidr,
        gateway=network.management_gateway,
        interface=network.management_iface,
    )
    return documents.encode(seed)


def _lay_out_data(directory: Path, request: install.FlashRequest) -> None:
    files.write(directory / "format", DATA_FORMAT + "\n")
    files.write(directory / "machine-id", secrets.token_hex(16) + "\n")
    files.write(directory / "config/cluster.env", request.cluster_env, 0o600)
    files.write(directory / "config/release.pub", request.release_key + "\n")
    files.write(directory / "ssh/host_key", request.host_key, 0o600)
    files.write(directory / "ssh/authorized_keys", "".join(f"{key}\n" for key in request.authorized_keys), 0o600)


def _make_data(disk: Path, partition: layout.Partition, content: Path, encryption: install.Encryption | None) -> None:
    if not encryption:
        filesystems.make_ext4(disk, partition, content)
        return
    log.info("encrypting data, and sealing its key to the TPM")
    with luks.created(disk, partition, encryption.recovery_key) as opened:
        size = int(run("blockdev", "--getsize64", opened))
        filesystems.make_ext4(opened, partition._replace(start=0, size=size), content)


def flash(request: install.FlashRequest, stream: IO[bytes], own: Board | None = None) -> None:
    path = Path(request.claim.disk)
    if own := own or files.load(paths.INSTALLER_BOARD, Board):
        request.manifest.require_hardware(own)
    placed = request.manifest.placed(Slot.A)
    if install.judge(request.claim, survey(path, own)) is install.Verdict.KEEP:
        log.info("the disk already holds this device")
        return
    mark = install.Install(identity=request.claim.identity, nonce=secrets.token_hex(8))
    loader = loaders.of(own, path)
    with disks.opened(path) as disk, tempfile.TemporaryDirectory() as boot, tempfile.TemporaryDirectory() as data:
        # An earlier install must not boot under the new claim, or it would pass for this one.
        loader.erase()
        # The claim comes first and the boot state last: a cut in between leaves a disk that we may write again.
        disk.write_record(bootstate.IDENTITY, mark.pack())
        disk.erase_record(bootstate.INSTALLED)
        loader.partition()
        for image, partition in placed:
            log.info("writing %s (%d MiB) and reading it back", partition.name, image.size // MIB)
            images.write(disk, image, partition, streams.take(stream, image.file_size))
        for emptied in (layout.fixed("kernelB"), layout.fixed("rootfsB"), layout.data(disk.size)):
            disk.write(emptied.start, bytes(MIB))
        log.info("making the filesystems")
        seed = _lay_out_boot(Path(boot), request, stream)
        if secure_boot := request.manifest.secure_boot:
            loader.enable(Slot.A, request.manifest.kernel_signature)
            loader.sign(Path(boot), secure_boot.signatures, secure_boot.certificate)
        loader.write_boot_partition(Path(boot), seed)
        _lay_out_data(Path(data), request)
        _make_data(path, layout.data(disk.size), Path(data), request.encryption)
        os.sync()
        loader.install(mark.nonce)
        disk.write_record(bootstate.INSTALLED, bootstate.pack(install=mark.nonce))
