"""What U-Boot starts: a slot's FIT, and the files of the boot partition."""

import gzip
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fit

from monok8s.boot.uboot import scripts as uboot
from monok8s.model.board import Board

_BLOCK = 4096
# What the Mono Gateway's stock environment lets U-Boot unpack.
MAX_RESCUE_KERNEL = 22 << 20
_UNPACK = Path(__file__).resolve().parents[1] / "installer/unpack"


def append_verity(root: Path) -> str:
    """Appends the root's hash tree to it, and returns the shell variables with which the initramfs opens it."""
    size = root.stat().st_size
    blocks = (f"--data-block-size={_BLOCK}", f"--hash-block-size={_BLOCK}", f"--data-blocks={size // _BLOCK}")
    command = ["veritysetup", "format", "--no-superblock", "--salt=-", *blocks, f"--hash-offset={size}"]
    said = subprocess.run([*command, root, root], check=True, stdout=subprocess.PIPE, text=True).stdout
    (root_hash,) = re.findall(r"Root hash:\s+(\w+)", said)
    return f"ROOT_BLOCKS={size // _BLOCK}\nROOT_HASH={root_hash}\n"


def write_fit(board: Board, kernel: Path, ramdisk: Path, script: str, out: Path) -> None:
    tree = kernel / "board.dtb"
    device_tree = tree if tree.exists() else None
    fit.write(board, kernel=kernel / "Image", ramdisk=ramdisk, device_tree=device_tree, script=script, out=out)


def lay_out_partition(board: Board, kernel: Path, installer: Path, out: Path) -> None:
    """The rescue system is the installer, where the board's stock boot command finds it."""
    assert board.uboot
    folder = out / "boot"
    folder.mkdir(parents=True)
    fit.script_image(board, uboot.boot_script(board), out / "boot.scr")
    image = (kernel / "Image").read_bytes()
    # A bzImage unpacks itself.
    packed = image if board.architecture == "amd64" else gzip.compress(image, 6, mtime=0)
    if len(packed) > MAX_RESCUE_KERNEL:
        sys.exit(f"error: the packed kernel is over {MAX_RESCUE_KERNEL >> 20} MiB; build fewer drivers into it")
    (folder / "Image.gz").write_bytes(packed)
    for name in board.uboot.device_tree_names:
        shutil.copyfile(kernel / "board.dtb", folder / name)
    shutil.copyfile(installer, folder / "rescue.img")
    shutil.copyfile(_UNPACK, folder / "unpack")
