"""Whether Linux runs under this machine's KVM. Inside some virtual machines /dev/kvm opens, and guests then hang."""

import os
import platform
import subprocess
from pathlib import Path

import emulator

_HOST = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine())
# The probe's cached result. It survives a reboot of the device, but not its removal.
_VERDICT = Path("/probe/verdict")
_SECONDS = 10


def _linux_boots(architecture: str) -> bool:
    """Boots a kernel with no root. If KVM works, it gets as far as the panic about that, and QEMU exits."""
    kernel = ["-m", "512M", "-kernel", "/probe/vmlinuz", "-append", "console=ttyS0 console=ttyAMA0 quiet panic=-1"]
    command = [*emulator.bare(architecture, kvm=True), *kernel, "-no-reboot"]
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return False
    return b"Unable to mount root" in result.stdout


def works(architecture: str) -> bool:
    if architecture != _HOST or not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    if not _VERDICT.exists():
        _VERDICT.write_text("works" if _linux_boots(architecture) else "fails")
    return _VERDICT.read_text() == "works"
