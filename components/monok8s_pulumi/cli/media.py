"""`monok8s media`: three ways to get a blank board into the installer."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.units import MIB
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build.boot import loaders
from monok8s_pulumi.build.media import medium, recovery, stick
from monok8s_pulumi.build.media.blanks import USB_IMAGE
from monok8s_pulumi.cli import bundle, proxy, release, seed
from monok8s_pulumi.cli.commands import Arguments, Commands, add, group
from monok8s_pulumi.config.rules import network
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation.boards import BoardFolder

# What a stick is held to before the image is built and its size known.
SMALLEST_STICK = 256 * MIB


def _seed(stack: Stack, arguments: Arguments) -> Seed:
    bundle.unpack(stack)
    proxy.use_stacks(stack)
    return seed.of(stack, address=arguments.address, gateway=arguments.gateway, interface=arguments.interface)


@contextmanager
def _built(folder: BoardFolder, carried: Seed, kind: medium.Kind) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        medium.write(folder, carried, kind, Path(scratch))
        yield Path(scratch)


def _require_writable(folder: Path, *names: str) -> None:
    if not folder.is_dir():
        raise Failure(f"there is no folder {folder}; make it, or name another")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise Failure(f"you may not write in {folder}; get that right, or name another folder")
    for file in (folder / name for name in names):
        if file.exists() and not file.is_file():
            raise Failure(f"{file} is not an ordinary file; name another place")


def _publish(source: Path, file: Path, mode: int) -> None:
    with source.open("rb") as stream:
        files.write_chunks(file, iter(lambda: stream.read(MIB), b""), mode)


def _show(heading: str, lines: Iterable[str]) -> None:
    print(f"\n{heading}\n", *(f"    {line}" for line in lines), sep="\n")


def _warn_of_key(what: object, advice: str) -> None:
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
            raise Failure(f"{output} is no place for a file; to write a stick, name it without --output")
        _require_writable(output.parent, output.name)
    disk = stick.find(device, SMALLEST_STICK) if device else None
    folder = seed.board(stack, arguments.board)
    if disk:
        _confirm(disk, arguments.yes)
    with _built(folder, _seed(stack, arguments), "usb") as built:
        if disk:
            stick.write(built / USB_IMAGE, disk)
        else:
            _publish(built / USB_IMAGE, output, 0o600)
    print(f"Wrote {disk} and read it back." if disk else f"Wrote {output}, an image of a whole stick.")
    loader = loaders.of(folder.board)
    _show(f"Plug the stick in. {loader.PROMPT}", loader.usb_lines(folder.board))
    _warn_of_key("The stick" if disk else output, "keep it safe")


def _tftp(stack: Stack, arguments: Arguments) -> None:
    server = seed.option("--server", arguments.server or " ", network.host_address)
    address = seed.option("--address", arguments.address, network.device_address)
    _require_writable(arguments.folder)
    folder = seed.board(stack, arguments.board)
    name = (loader := loaders.of(folder.board)).INSTALLER
    path = f"{arguments.prefix.rstrip('/')}/{name}" if arguments.prefix else name
    _require_writable(arguments.folder, name)
    lines = loader.tftp_lines(folder.board, server=server, address=address, path=path)
    with _built(folder, _seed(stack, arguments), "tftp") as built:
        # A TFTP server runs as another user, and most serve only what anyone may read.
        _publish(built / name, arguments.folder / name, 0o644)
    print(f"Wrote {arguments.folder / name}.")
    _show(loader.PROMPT, lines)
    _warn_of_key(arguments.folder / name, "delete it once the boards are flashed")


def _recovery(stack: Stack, arguments: Arguments) -> None:
    url = recovery.base_url(arguments.url)
    _require_writable(arguments.folder, recovery.TABLE, recovery.BOOT, recovery.SCRIPT)
    folder = seed.board(stack, arguments.board)
    board, carried = folder.board, _seed(stack, arguments)
    with _built(folder, carried, "recovery") as built:
        script = recovery.script(built, url, board.disk)
        for name in (recovery.TABLE, recovery.BOOT):
            _publish(built / name, arguments.folder / name, 0o644)
    files.write(arguments.folder / recovery.SCRIPT, script)
    print(f"Wrote {recovery.SCRIPT}, {recovery.TABLE} and {recovery.BOOT} in {arguments.folder}. Serve it at {url}.")
    interface = carried.interface or board.interface
    lines = [*recovery.network_lines(interface, carried.address, carried.gateway), *recovery.script_lines(url, script)]
    _show(f"In the vendor's recovery Linux, which may have another name for the port {interface}, type:", lines)
    where, lines = loaders.of(board).activation(board)
    _show(f"Then reboot. If the board ends in recovery again, {where}", lines)
    _warn_of_key(arguments.folder / recovery.BOOT, "delete it once the boards are flashed")


def _route(
    routes: Commands, name: str, text: str, action: Callable[[Stack, Arguments], None]
) -> argparse.ArgumentParser:
    command = add(routes, name, text, action)
    command.add_argument("--board", help="a name or a folder; default: the stack's one real board")
    command.add_argument("--address", default="", help="the installer's, as in 10.0.0.9/24; default: from DHCP")
    command.add_argument("--gateway", default="", help="the default route for --address")
    command.add_argument("--interface", default="", help="the port that the installer uses; default: the board's")
    return command


def add_to(top: Commands) -> None:
    routes = group(top.add_parser("media", help="make what starts a blank board's installer"))

    usb = _route(routes, "usb", "write the installer to a USB stick, or to an image file", _usb)
    usb.add_argument("device", nargs="?", type=Path, metavar="DEVICE", help="the whole stick, as in /dev/sdb")
    usb.add_argument("--output", type=Path, metavar="FILE", help="write an image file instead")
    usb.add_argument("--yes", action="store_true", help="erase the stick without asking")

    tftp = _route(routes, "tftp", "put the installer on your TFTP server", _tftp)
    tftp.add_argument("folder", type=Path, metavar="FOLDER", help="a folder that the server serves")
    tftp.add_argument("--server", required=True, metavar="ADDRESS", help="the server's IPv4 address")
    tftp.add_argument("--prefix", default="", metavar="PATH", help="FOLDER's path on the server, if not its top")

    web = _route(routes, "recovery", "put on your HTTP server what the vendor's recovery Linux installs", _recovery)
    web.add_argument("folder", type=Path, metavar="FOLDER", help="a folder that the server serves")
    web.add_argument("--url", required=True, help="FOLDER's address, as in http://10.0.0.2:8000")

    release.add_to(top)
