"""What the boot files of every bootloader share: the root's hash tree, the console's login, and the seed."""

import os
import re
from pathlib import Path

from monok8s.base.process import run

_BLOCK = 4096
# A link to busybox, which picks its applet by the name. Debian's own login would apply PAM's rules.
LOGIN = "usr/lib/monok8s/login"


def append_verity(root: Path) -> str:
    """Appends the root's hash tree to it, and returns the shell variables with which the initramfs opens it."""
    size = root.stat().st_size
    blocks = (f"--data-block-size={_BLOCK}", f"--hash-block-size={_BLOCK}", f"--data-blocks={size // _BLOCK}")
    command = ["veritysetup", "format", "--no-superblock", "--salt=-", *blocks, f"--hash-offset={size}"]
    (root_hash,) = re.findall(r"Root hash:\s+(\w+)", run(*command, root, root, timeout=1800))
    return f"ROOT_BLOCKS={size // _BLOCK}\nROOT_HASH={root_hash}\n"


def offer_login(device: str, root: Path) -> None:
    """Starts a login prompt on a console. Root has no password until `ctl` sets one."""
    (root / LOGIN).unlink(missing_ok=True)
    (root / LOGIN).symlink_to("../../bin/busybox")
    # A speed of 0 keeps the kernel's. On a serial port that the machine lacks, getty would end and start for ever.
    getty = f"/usr/bin/busybox getty -L -l /{LOGIN} 0 {device} vt100"
    command = f"/bin/sh -c 'stty >/dev/null 2>&1 || exec sleep infinity; exec {getty}'"
    with (root / "etc/inittab").open("a") as inittab:
        inittab.write(f"{device}::respawn:{command}\n")


def empty(file: Path, size: int) -> Path:
    with file.open("wb") as stream:
        stream.truncate(size)
    return file


def write_seed(seed: bytes, directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    if seed:
        (directory / "seed.json").touch(0o600)
        (directory / "seed.json").write_bytes(seed)
        # The FIT on a blank stick must equal the blank one for TFTP, byte for byte.
        os.utime(directory / "seed.json", (0, 0))
