"""The boot files of a board with UEFI. Each kernel is one program with its initramfs and arguments: a UKI."""

import shutil
import tempfile
from pathlib import Path

import boot
import cpio
import raspberrypi

from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.base.units import MIB
from monok8s.boot.rules import layout
from monok8s.boot.uefi import rules
from monok8s.model.board import Board
from monok8s.release.rules import manifest

# gpt: use the backup table if the first is damaged. apparmor: a root has none of its tools.
_ARGUMENTS = "panic=10 gpt apparmor=0 printk.devkmsg=on"
_INSTALLER = ("drivers.img", "installer.img", "flashing.img")


def _write_uki(board: Board, parts: Path, archives: list[Path], out: Path, arguments: str = "") -> None:
    assert board.uefi
    (modules,) = parts.glob("kernel/usr/lib/modules/*")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile() as ramdisk:
        # Linux unpacks one archive after the other.
        ramdisk.writelines(archive.read_bytes() for archive in archives)
        ramdisk.flush()
        given = {
            "stub": parts / "stub.efi",
            "linux": parts / "kernel/Image",
            "uname": modules.name,
            "initrd": ramdisk.name,
            "cmdline": f"{_ARGUMENTS} {board.uefi.bootargs} {arguments}".strip(),
            "os-release": "ID=monok8s",
            "output": out,
        }
        run("env", "SOURCE_DATE_EPOCH=0", "ukify", "build", *(f"--{k}={v}" for k, v in given.items()), timeout=600)


def write_slot(board: Board, parts: Path, ramdisk: Path, out: Path) -> None:
    _write_uki(board, parts, [parts / "drivers.img", ramdisk], out)
    image = rules.with_header(out.read_bytes())
    if len(image) > (room := rules.SIGNATURE_AT):
        raise Failure(f"the kernel and its drivers take {len(image) // MIB} MiB, and a slot has {room // MIB}")
    out.write_bytes(image)


def _add_selector(board: Board, parts: Path, out: Path) -> None:
    (selector := out / rules.SELECTOR[board.architecture]).parent.mkdir(parents=True)
    shutil.copyfile(parts / "selector.efi", selector)


def lay_out_partition(board: Board, parts: Path, out: Path) -> None:
    _add_selector(board, parts, out)
    if board.firmware_on_disk:
        raspberrypi.lay_out(board.firmware_on_disk, parts / "pi", out)
    _write_uki(board, parts, [parts / name for name in _INSTALLER], out / rules.RESCUE, "monok8s.rescue=1")


def digests(board: Board, slot: Path, partition: Path) -> dict[str, bytes]:
    programs = {name: (partition / name).read_bytes() for name in (rules.SELECTOR[board.architecture], rules.RESCUE)}
    programs[manifest.KERNEL] = slot.read_bytes()[rules.HEADER_SIZE :]
    return {name: rules.digest(program) for name, program in programs.items()}


def tftp(board: Board, parts: Path, seed: bytes, scratch: Path, out: Path) -> None:
    boot.write_seed(seed, scratch / "seed")
    (scratch / "seed.img").write_bytes(cpio.pack(scratch / "seed"))
    _write_uki(board, parts, [*(parts / name for name in _INSTALLER), scratch / "seed.img"], out / "installer.efi")


def usb(board: Board, parts: Path, seed: bytes, scratch: Path, out: Path) -> None:
    """One image that starts from a stick and from a CD."""
    content, partition = scratch / "content", scratch / "efi.img"
    _add_selector(board, parts, content)
    tftp(board, parts, seed, scratch, (installer := content / rules.INSTALLER).parent)
    boot.empty(partition, (installer.stat().st_size // MIB + 4) * MIB)
    run("mkfs.fat", "-nINSTALLER", partition)
    run("mcopy", "-sQ", "-i", partition, *content.iterdir(), "::")
    # The partition is a file of the ISO, since firmware looks for an image this large only inside the volume.
    starting = ("--efi-boot", partition.name, "-efi-boot-part", "--efi-boot-image", "--protective-msdos-label")
    run("xorriso", "-as", "mkisofs", *starting, "-V", layout.MEDIUM_NAME, "-o", out / "installer.img", partition)
