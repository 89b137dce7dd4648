"""The boot files of a board with U-Boot: FIT images, scripts, the boot partition and the installer's media."""

import gzip
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import boot
import cpio

from monok8s.base.errors import Failure
from monok8s.base.process import Word, run
from monok8s.base.units import MIB
from monok8s.boot.rules import layout
from monok8s.boot.uboot import scripts as uboot
from monok8s.model.board import Board

# What the Mono Gateway's stock environment lets U-Boot unpack.
MAX_RESCUE_KERNEL = 22 << 20
_UNPACK = Path(__file__).resolve().parents[1] / "installer/unpack"
_ARCHITECTURES = {"arm64": "arm64", "amd64": "x86_64"}


def _mkimage(*arguments: Word) -> None:
    run("env", "SOURCE_DATE_EPOCH=0", "mkimage", *arguments, timeout=600)


def _check_addresses(board: Board) -> None:
    areas = uboot.memory(board)._asdict()
    fix = f"change the addresses under `uboot` in the board.json of {board.name}"
    for (one, first), (other, second) in itertools.combinations(areas.items(), 2):
        if first.start < second.stop and second.start < first.stop:
            raise Failure(
                f"the {one} at {first.start:#x}-{first.stop:#x} would overlap "
                f"the {other} at {second.start:#x}-{second.stop:#x}; {fix}"
            )
    if areas["kernel"].start % (2 * MIB):
        raise Failure(f"the kernel's address is no multiple of 2 MiB, so U-Boot would move it unchecked; {fix}")
    if any(area.stop > 1 << 32 for area in areas.values()):
        raise Failure(f"everything that U-Boot loads must end below 4 GiB; {fix}")


def _check_size(what: str, size: int, limit: int, fix: str) -> None:
    if size > limit:
        raise Failure(f"{what} takes {size / MIB:.1f} MiB, and U-Boot has room for {limit // MIB}; {fix}")


def _packed_kernel(board: Board, kernel: Path) -> bytes:
    content = kernel.read_bytes()
    is_arm = board.architecture == "arm64"
    if not (content[56:60] == b"ARM\x64" if is_arm else content[0x202:0x206] == b"HdrS"):
        raise Failure(f"{kernel} is no {'raw arm64 Image' if is_arm else 'bzImage'}, which {board.name} needs")
    # An Image's header gives its size in memory, which includes the zeroed data after the file.
    size = max(len(content), int.from_bytes(content[16:24], "little") if is_arm else 0)
    _check_size("the kernel", size, uboot.MAX_KERNEL, "build less into it")
    return gzip.compress(content, compresslevel=6, mtime=0) if is_arm else content


def _fit_source(board: Board, *, has_tree: bool) -> str:
    def image(name: str, kind: str, more: str = "", compression: str = "none") -> str:
        return f"""{name} {{
            description = "{name}"; data = /incbin/("{name}"); type = "{kind}"; compression = "{compression}";
            arch = "{_ARCHITECTURES[board.architecture]}"; {more}
            hash-1 {{ algo = "sha256"; }};
        }};"""

    areas = uboot.memory(board)
    linux, start = 'os = "linux";', f"load = <{areas.kernel.start:#x}>; entry = <{areas.kernel.start:#x}>;"
    return f"""/dts-v1/;
    / {{
        description = "monok8s for {board.name}";
        #address-cells = <1>;
        images {{
            {image("script", "script")}
            {image("kernel", "kernel", f"{linux} {start}", "gzip" if board.architecture == "arm64" else "none")}
            {image("ramdisk", "ramdisk", linux)}
            {image("fdt", "flat_dt", f"load = <{areas.tree.start:#x}>;") if has_tree else ""}
        }};
        configurations {{
            default = "boot";
            boot {{ description = "boot"; kernel = "kernel"; ramdisk = "ramdisk"; {'fdt = "fdt";' * has_tree} }};
        }};
    }};
    """


def write_fit(board: Board, *, kernel: Path, ramdisk: Path, device_tree: Path | None, script: str, out: Path) -> None:
    _check_addresses(board)
    parts = {"script": script.encode(), "kernel": _packed_kernel(board, kernel), "ramdisk": ramdisk.read_bytes()}
    if device_tree:
        parts["fdt"] = device_tree.read_bytes()
        _check_size("the device tree", len(parts["fdt"]), uboot.MAX_TREE, "leave nodes out")
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in parts.items():
            Path(scratch, name).write_bytes(content)
        source, made = Path(scratch, "fit.its"), Path(scratch, "fit.itb")
        source.write_text(_fit_source(board, has_tree=device_tree is not None))
        _mkimage("-f", source, made)
        _check_size(out.name, made.stat().st_size, uboot.MAX_FIT, "make its ramdisk or its kernel smaller")
        out.write_bytes(made.read_bytes())


def script_image(board: Board, script: str, out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "script")
        text.write_text(script)
        _mkimage(
            "-A", _ARCHITECTURES[board.architecture], "-T", "script", "-C", "none", "-n", "monok8s", "-d", text, out
        )


def lay_out_partition(board: Board, parts: Path, out: Path) -> None:
    """Writes the boot partition's files. The installer is the rescue system, where stock firmware finds it."""
    assert board.uboot
    kernel, directory = parts / "kernel", out / "boot"
    directory.mkdir(parents=True)
    script_image(board, uboot.boot_script(board), out / "boot.scr")
    image = (kernel / "Image").read_bytes()
    # A bzImage unpacks itself.
    packed = image if board.architecture == "amd64" else gzip.compress(image, 6, mtime=0)
    if len(packed) > MAX_RESCUE_KERNEL:
        sys.exit(f"error: the packed kernel is over {MAX_RESCUE_KERNEL >> 20} MiB; build fewer drivers into it")
    (directory / "Image.gz").write_bytes(packed)
    for name in board.uboot.device_tree_names:
        shutil.copyfile(kernel / "board.dtb", directory / name)
    shutil.copyfile(parts / "installer.img", directory / "rescue.img")
    shutil.copyfile(_UNPACK, directory / "unpack")


def write_kernel_fit(board: Board, built: Path, ramdisk: Path, script: str, out: Path) -> None:
    """Writes a FIT from the output of the kernel's build."""
    tree = built / "board.dtb" if (built / "board.dtb").exists() else None
    write_fit(board, kernel=built / "Image", ramdisk=ramdisk, device_tree=tree, script=script, out=out)


def digests(board: Board, slot: Path, partition: Path) -> dict[str, bytes]:
    return {}


def write_slot(board: Board, parts: Path, ramdisk: Path, out: Path) -> None:
    write_kernel_fit(board, parts / "kernel", ramdisk, uboot.slot_script(board), out)


def tftp(board: Board, parts: Path, seed: bytes, scratch: Path, out: Path) -> None:
    boot.write_seed(seed, scratch / "seed")
    # Linux unpacks one archive after the other.
    (scratch / "ramdisk").write_bytes((parts / "installer.img").read_bytes() + cpio.pack(scratch / "seed"))
    write_kernel_fit(board, parts / "kernel", scratch / "ramdisk", uboot.installer_script(board), out / "installer.itb")


def usb(board: Board, parts: Path, seed: bytes, scratch: Path, out: Path) -> None:
    (stick := scratch / "stick").mkdir()
    tftp(board, parts, seed, scratch, stick)
    script_image(board, "\n".join(uboot.usb_lines(board)) + "\n", stick / "boot.scr")
    size = (stick / "installer.itb").stat().st_size // MIB + 16
    image = boot.empty(out / "installer.img", (1 + size) * MIB)
    run("sfdisk", "--quiet", image, stdin=f"label: dos\nstart={MIB // layout.SECTOR}, type=83, bootable\n")
    run("mkfs.ext4", "-qF", *layout.PLAIN_EXT4, "-Lmonok8s", f"-Eoffset={MIB}", "-d", stick, image, f"{size}m")


def recovery(board: Board, parts: Path, seed: bytes, scratch: Path, out: Path) -> None:
    lay_out_partition(board, parts, scratch / "partition")
    boot.write_seed(seed, scratch / "partition/boot")
    partition = layout.fixed("boot")
    disk = boot.empty(scratch / "disk", partition.start + partition.size + MIB)
    run("sfdisk", "--quiet", disk, stdin=layout.rescue_only_script())
    with disk.open("rb") as stream:
        (out / "table.img").write_bytes(stream.read(layout.TABLE_END))
    image = boot.empty(scratch / "boot.img", partition.size)
    run("mkfs.ext4", "-qF", *layout.PLAIN_EXT4, "-Lboot", "-d", scratch / "partition", image)
    (out / "boot.img.gz").write_bytes(gzip.compress(image.read_bytes(), 1, mtime=0))
