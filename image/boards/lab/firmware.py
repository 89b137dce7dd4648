"""PID 1 of a lab device at power-on. Like U-Boot it picks a slot, and like a kernel it starts that slot's initramfs."""

import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path
from typing import NoReturn

import hardware

from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate, layout

INSTALLER = Path("/medium/installer.img")
SEED = Path("/medium/seed.json")
# Simulates a person at the console who starts the installer, once.
ASKED_FOR_INSTALLER = Path("/medium/boot-installer")
RAM = Path("/ram")
TRIAL_DEADLINE = 180
# Overrides TRIAL_DEADLINE, for tests that break a release and do not want to wait.
CHOSEN_DEADLINE = Path("/disk/trial-deadline")


def unpack(image: bytes) -> bytes | None:
    """A lab kernel image is a gzipped initramfs alone. Its CRC stands in for a FIT's hashes."""
    stream = zlib.decompressobj(wbits=31)
    try:
        archive = stream.decompress(image)
    except zlib.error:
        return None
    return archive if stream.eof else None


def start(archive: bytes, loop: str, arguments: str, seed: Path | None = None) -> NoReturn:
    RAM.mkdir(exist_ok=True)
    hardware.mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", RAM)
    subprocess.run(["busybox", "cpio", "-idmu"], input=archive, cwd=RAM, check=True, stderr=subprocess.DEVNULL)
    if seed:
        shutil.copy(seed, RAM)
    hardware.fake_file("/proc/cmdline", f"monok8s.disk={loop} {arguments}")
    hardware.enter(RAM)
    os.execve("/init", ["/init"], {"HOME": "/", "TERM": "linux"})


def main() -> NoReturn:
    loop = hardware.power_on()
    asked = ASKED_FOR_INSTALLER.exists()
    ASKED_FOR_INSTALLER.unlink(missing_ok=True)
    with disks.opened(hardware.DISK) as disk:
        while not asked and (choice := bootstate.choose(disk.read_record, disk.erase_record)):
            kernel = layout.fixed(f"kernel{choice.slot}")
            if archive := unpack(disk.read(kernel.start, kernel.size)):
                print(f"firmware: starting slot {choice.slot}{' on trial' if choice.trial else ''}")
                hardware.add_partitions(loop)
                hardware.reset_network()
                deadline = int(CHOSEN_DEADLINE.read_text()) if CHOSEN_DEADLINE.exists() else TRIAL_DEADLINE
                trial = f" monok8s.trial=1 monok8s.deadline={deadline}" if choice.trial else ""
                start(archive, loop, f"monok8s.slot={choice.slot}{trial}")
            print(f"firmware: the kernel image of slot {choice.slot} is damaged")
            if not choice.trial:
                disk.write_record(bootstate.BAD[choice.slot], bootstate.bad_mark(choice.slot))
    print("firmware: starting the installer")
    start(
        unpack(INSTALLER.read_bytes()) or sys.exit("the installer is damaged"),
        loop,
        "",
        SEED if SEED.exists() else None,
    )


if __name__ == "__main__":
    main()
