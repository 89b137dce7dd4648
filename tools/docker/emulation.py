"""Detects missing arm64 emulation. Turning it on changes the whole machine, so that is left to the user."""

from contextlib import suppress
from pathlib import Path

from tools import places
from tools.console import say

HANDLERS = Path("/proc/sys/fs/binfmt_misc")
# The ELF type and machine of an arm64 executable, with which a handler's magic ends.
_ARM64 = "0200b700"


def _serves_arm64_containers(handler: Path) -> bool:
    with suppress(OSError):
        fields = dict(line.partition(" ")[::2] for line in handler.read_text(errors="replace").splitlines())
        # Without F the kernel looks for the emulator inside each container.
        return "enabled" in fields and "F" in fields.get("flags:", "") and fields.get("magic", "").endswith(_ARM64)
    return False


def is_missing() -> bool:
    # On a Mac the engine has a kernel of its own, and a build tests that.
    return places.system() == "Linux-x86_64" and not any(map(_serves_arm64_containers, HANDLERS.glob("*")))


def notice() -> None:
    if is_missing():
        say("No arm64 emulation found. Only arm64 boards need it: see docs/how-to/set-up-a-workstation.md")
