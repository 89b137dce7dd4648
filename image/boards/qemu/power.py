"""PID 1 of a `qemu` device, from power-on to the next reset. power.py ARCHITECTURE ADDRESS [uefi]."""

import os
import shutil
import subprocess
import sys
from ipaddress import IPv4Interface
from pathlib import Path

import emulator
import kvm
import wiring

from monok8s.base import units
from monok8s.boot.rules import bootstate, layout

DISK, DISK_SIZE = Path("/disk/disk.img"), 24 * units.GIB
STICK = Path("/medium/installer.img")
# What a person would type at U-Boot's prompt to start the stick.
LINES = Path("/medium/lines")
ASKED_FOR_INSTALLER = Path("/medium/boot-installer")
# The public key that the stick's installer lets in, and a copy for as long as that installer runs.
KEY, RUNNING_KEY = Path("/medium/authorized-key"), Path("/installer-key")


def is_installed() -> bool:
    with DISK.open("rb") as disk:

        def read(offset: int) -> bytes:
            return os.pread(disk.fileno(), layout.SECTOR, layout.fixed("bootstate").start + offset)

        return bool(bootstate.state(read) or bootstate.unpack(read(bootstate.INSTALLED)))


def run_and_type(command: list[str], cues: list[tuple[bytes, bytes]]) -> int:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as qemu:
        assert qemu.stdin and qemu.stdout
        seen = b""
        while output := qemu.stdout.read(4096):
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
            seen = seen[-64:] + output
            if cues and cues[0][0] in seen:
                qemu.stdin.write(cues.pop(0)[1])
                seen = b""
    return qemu.returncode


def main(architecture: str, address: str, firmware: str = "") -> int:
    RUNNING_KEY.unlink(missing_ok=True)
    mac = wiring.connect(IPv4Interface(address))
    DISK.touch()
    more = sorted(DISK.parent.glob("*.disk"))
    for file in (DISK, *more):
        if not file.stat().st_size:
            os.truncate(file, DISK_SIZE)
    accelerated = kvm.works(architecture)
    print(f"qemu: {architecture} {'with KVM' if accelerated else 'by emulation, as no working KVM runs it here'}")
    is_uefi = firmware == "uefi"
    command = [
        *(emulator.uefi if is_uefi else emulator.board)(architecture, kvm=accelerated),
        *emulator.disk("disk", f"format=raw,file={DISK}", *("SYSTEM", "nvme") * is_uefi),
        *(word for file in more for word in emulator.disk(f"x{file.stem}", f"format=raw,file={file}", file.stem)),
        *emulator.network(f"tap,ifname={wiring.TAP},script=no,downscript=no", mac, *("e1000e",) * is_uefi),
        # A reset ends the container, and the engine starts it again.
        "-no-reboot",
    ]
    if is_uefi:
        command = emulator.with_tpm(command, architecture, str(DISK.with_name("tpm")))
    asked = ASKED_FOR_INSTALLER.exists()
    ASKED_FOR_INSTALLER.unlink(missing_ok=True)
    if is_installed() and not asked:
        return subprocess.call(command)
    if not STICK.exists():
        print("qemu: there is no installer in the USB port; `pulumi up` puts one there")
        return subprocess.call(command)
    print("qemu: starting the installer")
    shutil.copy(KEY, RUNNING_KEY)
    if is_uefi:
        return run_and_type(command + emulator.cd(str(STICK)), [(b"Press I for the installer", b"i")])
    cues = [(b"stop autoboot", b" "), *((b"=> ", f"{line}\n".encode()) for line in LINES.read_text().splitlines())]
    return run_and_type(command + emulator.usb_stick(architecture, str(STICK)), cues)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
