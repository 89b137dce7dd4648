"""`monok8s media`: ways to get a blank machine into the installer, and a disk that needs none."""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.media import medium, recovery, stick
from monok8s_pulumi.build.media.blanks import USB_IMAGE
from monok8s_pulumi.cli import release
from monok8s_pulumi.cli.commands import Arguments, Commands, add, group
from monok8s_pulumi.config.options import option
from monok8s_pulumi.config.rules import network
from monok8s_pulumi.operations import diskimage, seed
from monok8s_pulumi.operations.stack import Stack

# The size that a stick must have before the image is built and its real size is known.
SMALLEST_STICK = 256 * MIB


def _seed(stack: Stack, arguments: Arguments) -> Seed:
    return seed.prepare(stack, address=arguments.address, gateway=arguments.gateway, interface=arguments.interface)


def _show(heading: str, lines: Iterable[str]) -> None:
    indented = [f"    {line}" for line in lines]
    print(f"\n{heading}" + "\n" * bool(indented), *indented, sep="\n")


def _warn_of_host_key(what: object, advice: str) -> None:
    print(f"\n{what} holds the installer's host key. Whoever has it can pose as an installer of this stack and be sent")
    print(f"a device's secrets, so {advice}. Next: monok8s discover")


def _confirm(disk: stick.Stick, yes: bool) -> None:
    print(f"This erases {disk}.", flush=True)
    if yes:
        return
    if not sys.stdin.isatty():
        raise Failure("there is no terminal to confirm on; give --yes")
    print("Type yes to go on: ", end="", flush=True)
    if sys.stdin.readline().strip().lower() != "yes":
        raise Failure("nothing was written")


def _usb(stack: Stack, arguments: Arguments) -> None:
    device, output = arguments.device, arguments.output
    if bool(device) == bool(output):
        raise Failure("name either the stick, as in /dev/sdb (see `lsblk`), or a file with --output")
    if output:
        if output.parent.resolve() == Path("/dev") or output.is_block_device():
            raise Failure(f"{output} cannot be an image file; to write a stick, name it without --output")
        medium.require_writable(output.parent, output.name)
    disk = stick.find(device, SMALLEST_STICK) if device else None
    directory = seed.board(stack, arguments.board)
    medium.require_kind(directory, "usb")
    if disk:
        _confirm(disk, arguments.yes)
    with medium.built(directory, _seed(stack, arguments), "usb") as built:
        if disk:
            stick.write(built / USB_IMAGE, disk)
        else:
            medium.publish(built / USB_IMAGE, output, 0o600)
    print(f"Wrote {disk} and read it back." if disk else f"Wrote {output}, an image of a whole stick.")
    loader = loaders.of(directory.board)
    _show(f"Plug the stick in. {loader.USB_PROMPT}", loader.usb_lines(directory.board))
    _warn_of_host_key("The stick" if disk else output, "keep it safe")


def _iso(stack: Stack, arguments: Arguments) -> None:
    medium.require_writable(arguments.file.parent, arguments.file.name)
    directory = seed.board(stack, arguments.board)
    if not directory.board.is_generic:
        raise Failure(f"the board {directory.board.name} starts from no CD; use `monok8s media usb`")
    with medium.built(directory, _seed(stack, arguments), "usb") as built:
        medium.publish(built / USB_IMAGE, arguments.file, 0o600)
    print(f"Wrote {arguments.file}.")
    _show(f"Put it in the machine's CD drive. {loaders.of(directory.board).USB_PROMPT}", [])
    _warn_of_host_key(arguments.file, "keep it safe")


def _disk(stack: Stack, arguments: Arguments) -> None:
    medium.require_writable(arguments.file.parent, arguments.file.name)
    diskimage.write(stack, arguments.name, arguments.file.resolve())
    print(f"Wrote {arguments.file}. Start one machine from it, and run `pulumi up`.")
    print(f"It holds the host key of {arguments.name}, so keep it safe, and never start two machines from it.")


def _tftp(stack: Stack, arguments: Arguments) -> None:
    server = option("--server", arguments.server or " ", network.host_address)
    address = option("--address", arguments.address, network.device_address)
    medium.require_writable(arguments.directory)
    directory = seed.board(stack, arguments.board)
    name = (loader := loaders.of(directory.board)).INSTALLER
    path = f"{arguments.prefix.rstrip('/')}/{name}" if arguments.prefix else name
    medium.require_writable(arguments.directory, name)
    lines = loader.tftp_lines(directory.board, server=server, address=address, path=path)
    with medium.built(directory, _seed(stack, arguments), "tftp") as built:
        # A TFTP server runs as another user, and most serve only what anyone may read.
        medium.publish(built / name, arguments.directory / name, 0o644)
    print(f"Wrote {arguments.directory / name}.")
    _show(loader.TFTP_PROMPT, lines)
    _warn_of_host_key(arguments.directory / name, "delete it once the boards are flashed")


def _recovery(stack: Stack, arguments: Arguments) -> None:
    url = recovery.base_url(arguments.url)
    medium.require_writable(arguments.directory, recovery.TABLE, recovery.BOOT, recovery.SCRIPT)
    directory = seed.board(stack, arguments.board)
    board, seeded = directory.board, _seed(stack, arguments)
    with medium.built(directory, seeded, "recovery") as built:
        script = recovery.script(built, url, board.disk)
        for name in (recovery.TABLE, recovery.BOOT):
            medium.publish(built / name, arguments.directory / name, 0o644)
    files.write(arguments.directory / recovery.SCRIPT, script)
    print(f"Wrote {recovery.SCRIPT}, {recovery.TABLE} and {recovery.BOOT} in {arguments.directory}. Serve it at {url}.")
    interface = seeded.interface or board.interface
    lines = [*recovery.network_lines(interface, seeded.address, seeded.gateway), *recovery.script_lines(url, script)]
    _show(f"In the vendor's recovery Linux, which may have another name for the port {interface}, type:", lines)
    where, lines = loaders.of(board).activation(board)
    _show(f"Then reboot. If the board ends in recovery again, {where}", lines)
    _warn_of_host_key(arguments.directory / recovery.BOOT, "delete it once the boards are flashed")


def _add_command(
    commands: Commands, name: str, text: str, action: Callable[[Stack, Arguments], None]
) -> argparse.ArgumentParser:
    command = add(commands, name, text, action)
    command.add_argument("--board", help="a name or a directory; default: the stack's one real board")
    command.add_argument("--address", default="", help="the installer's, as in 10.0.0.9/24; default: from DHCP")
    command.add_argument("--gateway", default="", help="the default route for --address")
    command.add_argument("--interface", default="", help="the port that the installer uses; default: the board's")
    return command


def add_to(top: Commands) -> None:
    commands = group(top.add_parser("media", help="make a medium that starts a blank board's installer"))

    usb = _add_command(commands, "usb", "write the installer to a USB stick, or to an image file", _usb)
    usb.add_argument("device", nargs="?", type=Path, metavar="DEVICE", help="the whole stick, as in /dev/sdb")
    usb.add_argument("--output", type=Path, metavar="FILE", help="write an image file instead")
    usb.add_argument("--yes", action="store_true", help="erase the stick without asking")

    iso = _add_command(commands, "iso", "write the installer as a CD image, for a VM or a server's BMC", _iso)
    iso.add_argument("file", type=Path, metavar="FILE")

    disk = add(commands, "disk", "write a device's whole disk as an image, so that it needs no installer", _disk)
    disk.add_argument("name", metavar="NAME")
    disk.add_argument("file", type=Path, metavar="FILE", help="qcow2 if it ends in .qcow2, and otherwise raw")

    tftp = _add_command(commands, "tftp", "put the installer on your TFTP server", _tftp)
    tftp.add_argument("directory", type=Path, metavar="DIR", help="a directory that the server serves")
    tftp.add_argument("--server", required=True, metavar="ADDRESS", help="the server's IPv4 address")
    tftp.add_argument("--prefix", default="", metavar="PATH", help="DIR's path on the server, if not its root")

    web = _add_command(commands, "recovery", "serve the installer to the vendor's recovery Linux over HTTP", _recovery)
    web.add_argument("directory", type=Path, metavar="DIR", help="a directory that the server serves")
    web.add_argument("--url", required=True, help="DIR's address, as in http://10.0.0.2:8000")

    release.add_to(top)
