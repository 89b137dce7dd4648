"""Checks that Docker can run another architecture's programs, which building a root for it needs."""

import tempfile
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s.model.board import Architecture
from monok8s_pulumi.build import builder, elf
from monok8s_pulumi.workstation import boards

_FEDORA = {"amd64": "qemu-user-static-x86", "arm64": "qemu-user-static-aarch64"}


def require(architecture: Architecture) -> None:
    """Runs a probe in the engine, whose kernel may not be the workstation's."""
    if architecture == boards.workstation_architecture():
        return
    with tempfile.TemporaryDirectory() as scratch:
        probe = Path(scratch, "probe")
        probe.write_bytes(elf.printing(architecture, architecture))
        builder.ensure()
        try:
            if (output := builder.run_program(probe)) == architecture:
                return
        except CommandFailure as failure:
            output = failure.output
    raise Failure(
        f"the Docker engine cannot run {architecture} programs ({output}), which a build for an {architecture} board "
        "needs. Install the emulation, and run this again:\n"
        "  Debian, Ubuntu: sudo apt-get install qemu-user-static binfmt-support\n"
        "  Ubuntu 25.10 and later: sudo apt-get install qemu-user-binfmt\n"
        f"  Fedora:         sudo dnf install {_FEDORA[architecture]}\n"
        f"  Docker alone:   docker run --privileged --rm tonistiigi/binfmt --install {architecture}"
    )
