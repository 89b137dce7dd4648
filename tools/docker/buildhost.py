"""`make build-host`: prepares a Debian machine to build for arm64 boards. Unlike the set-up, it changes the machine."""

import os
import re
import sys
from pathlib import Path

from tools import process
from tools.console import SetupError, say
from tools.docker import emulation, engine
from tools.programs import debian

LOOP_CONTROL = Path("/dev/loop-control")
_FIX = "Correct that, or turn emulation on as docs/how-to/set-up-a-workstation.md says."


def _packages() -> list[str]:
    # From Ubuntu 25.10 on, qemu-user-binfmt is static and the old name is gone. Before, it cannot serve containers.
    policy = process.ask(["apt-cache", "policy", "qemu-user-static"], env={"LC_ALL": "C"}) or ""
    return ["qemu-user-static", "binfmt-support"] if re.search(r"Candidate: \d", policy) else ["qemu-user-binfmt"]


def _emulate() -> None:
    if os.geteuid() != 0 or not debian.is_host():
        raise SetupError("Installing arm64 emulation needs root, on Debian or Ubuntu.", "As root, run: make build-host")
    process.run("Updating Debian's package lists", [*debian.APT, "update"], _FIX)
    packages = _packages()
    install = [*debian.APT, "install", "--no-install-recommends", *packages]
    process.run("Installing arm64 emulation", install, _FIX, env={"DEBIAN_FRONTEND": "noninteractive"})
    # The package leaves this to a service, which a machine with no init does not start.
    if emulation.is_missing() and "binfmt-support" in packages:
        process.run("Turning arm64 emulation on", ["update-binfmts", "--enable", "qemu-aarch64"], _FIX)
    if emulation.is_missing():
        raise SetupError(
            f"{packages[0]} is installed, but the kernel has no arm64 handler.",
            "Restart the machine. In a container, install it on the container's host.",
        )


def notice_loop_devices() -> None:
    if sys.platform == "linux" and not LOOP_CONTROL.exists():
        say("No loop devices found. No build needs them, but the board `lab` does: sudo modprobe loop")


def prepare() -> int:
    if emulation.is_missing():
        _emulate()
    engine.ensure()
    notice_loop_devices()
    say("This machine can build for arm64. Next: make release")
    return 0
