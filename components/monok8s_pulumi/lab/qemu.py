"""Builds and configures the container of a `qemu` device, which runs image/boards/qemu/power.py."""

import tempfile
from ipaddress import IPv4Interface
from pathlib import Path

from monok8s.base.errors import Failure
from monok8s.base.process import succeeds
from monok8s.install.rules.install import Seed
from monok8s.model.board import Board
from monok8s_pulumi.build import builder, docker
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.build.recipe import Build
from monok8s_pulumi.workstation import boards, sources

RUNNING_KEY = "/installer-key"
_SOURCE = "image/boards/qemu"
_TUN, _KVM = Path("/dev/net/tun"), Path("/dev/kvm")


def build() -> Build:
    """The build of the QEMU image, which serves every board and release."""
    digest = sources.digest((_SOURCE, *(f"node-runtime/monok8s/{name}" for name in ("base", "boot", "model"))))
    return Build("qemu", f"{docker.LOCAL}/qemu:{digest[:8]}", {"BUILDER": builder.IMAGE}, f"{_SOURCE}/Dockerfile")


def _engine_has(device: Path, image: str) -> bool:
    """Its host may be a VM on this machine."""
    return succeeds("docker", "run", "--rm", "--network=none", f"--device={device}", "--entrypoint=true", image)


def create_arguments(board: Board, address: IPv4Interface, image: str) -> list[str]:
    """The last arguments of the device's `docker create`."""
    devices = [f"--device={path}" for path in (_TUN, _KVM) if _engine_has(path, image)]
    if f"--device={_TUN}" not in devices:
        raise Failure(f"a {board.name} device needs {_TUN}, which Docker's host lacks; run `sudo modprobe tun` there")
    machine = (board.architecture, str(address), *["uefi"] * board.is_generic)
    return ["--cap-add=NET_ADMIN", "--interactive", *devices, image, *machine]


def insert_stick(container: str, directory: boards.BoardDirectory, seed: Seed) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "medium")
        out.mkdir()
        medium.write(directory, seed, "usb", out)
        (out / "lines").write_text("\n".join(loaders.of(directory.board).usb_lines(directory.board)))
        (out / "authorized-key").write_text(seed.authorized_key)
        docker.call("cp", f"{out}/.", f"{container}:/medium")
