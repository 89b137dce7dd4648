"""Builds installer media: medium.py BOARD KIND. Reads an optional seed from stdin, and writes a tar to stdout.

It runs in a container and not in a build, because a seed is a secret.
"""

import gzip
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import boot
import cpio
import msgspec

from monok8s.base.process import run
from monok8s.base.units import MIB
from monok8s.boot.rules import layout
from monok8s.boot.uboot import scripts as uboot
from monok8s.model.board import Board

KERNEL, INSTALLER = Path("/parts/kernel"), Path("/parts/installer.img")


def _empty(file: Path, size: int) -> Path:
    with file.open("wb") as stream:
        stream.truncate(size)
    return file


def _write_seed(seed: bytes, directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    if seed:
        (directory / "seed.json").touch(0o600)
        (directory / "seed.json").write_bytes(seed)
        # The FIT on a blank stick must equal the blank one for TFTP, byte for byte.
        os.utime(directory / "seed.json", (0, 0))


def tftp(board: Board, seed: bytes, scratch: Path, out: Path) -> None:
    _write_seed(seed, scratch / "seed")
    # Linux unpacks one archive after the other.
    (scratch / "ramdisk").write_bytes(INSTALLER.read_bytes() + cpio.pack(scratch / "seed"))
    boot.write_kernel_fit(board, KERNEL, scratch / "ramdisk", uboot.installer_script(board), out / "installer.itb")


def usb(board: Board, seed: bytes, scratch: Path, out: Path) -> None:
    (stick := scratch / "stick").mkdir()
    tftp(board, seed, scratch, stick)
    boot.script_image(board, "\n".join(uboot.usb_lines(board)) + "\n", stick / "boot.scr")
    size = (stick / "installer.itb").stat().st_size // MIB + 16
    image = _empty(out / "installer.img", (1 + size) * MIB)
    run("sfdisk", "--quiet", image, stdin=f"label: dos\nstart={MIB // layout.SECTOR}, type=83, bootable\n")
    run("mkfs.ext4", "-qF", *layout.PLAIN_EXT4, "-Lmonok8s", f"-Eoffset={MIB}", "-d", stick, image, f"{size}m")


def recovery(board: Board, seed: bytes, scratch: Path, out: Path) -> None:
    boot.lay_out_partition(board, KERNEL, INSTALLER, scratch / "partition")
    _write_seed(seed, scratch / "partition/boot")
    partition = layout.fixed("boot")
    disk = _empty(scratch / "disk", partition.start + partition.size + MIB)
    run("sfdisk", "--quiet", disk, stdin=layout.rescue_only_script())
    with disk.open("rb") as stream:
        (out / "table.img").write_bytes(stream.read(layout.TABLE_END))
    image = _empty(scratch / "boot.img", partition.size)
    run("mkfs.ext4", "-qF", *layout.PLAIN_EXT4, "-Lboot", "-d", scratch / "partition", image)
    (out / "boot.img.gz").write_bytes(gzip.compress(image.read_bytes(), 1, mtime=0))


def main(board: Board, kind: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as out:
        {"usb": usb, "tftp": tftp, "recovery": recovery}[kind](board, sys.stdin.buffer.read(), Path(scratch), Path(out))
        with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as tar:
            for file in Path(out).iterdir():
                tar.add(file, file.name)


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Board), sys.argv[2])
