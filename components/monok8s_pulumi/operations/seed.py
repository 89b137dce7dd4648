"""Chooses the board and the seed (keys and network settings) for a stack's installer medium."""

import json
import logging
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Interface

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build import aptproxy
from monok8s_pulumi.config.options import option
from monok8s_pulumi.config.rules import building, network, values
from monok8s_pulumi.operations import stackarchive
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys, parse

log = logging.getLogger(__name__)


def _listed_boards(stack: Stack) -> list[boards.BoardDirectory]:
    try:
        settings = {device["board"].strip() for device in json.loads(stack.setting("devices") or "{}").values()}
    except (ValueError, AttributeError, KeyError, TypeError):
        raise Failure("not every device of the stack has a board; see `pulumi preview`, or give --board") from None
    # In a stack's file, a path starts at the project's directory.
    found = (boards.find(text, stack.project) for text in settings)
    return list({directory.board.name: directory for directory in found if directory.board.has_bootloader}.values())


def board(stack: Stack, given: str | None) -> boards.BoardDirectory:
    """The board that `--board` names, or else the stack's only board that boots from a medium."""
    if given:
        if not (directory := boards.find(given)).board.has_bootloader:
            raise Failure(f"the board {given} has no bootloader and needs no medium; name another")
        return directory
    listed = _listed_boards(stack)
    real = [directory for directory in listed if not directory.board.emulator] or listed
    if len(real) != 1:
        has = " and ".join(sorted(directory.board.name for directory in real)) or "no board that starts from a medium"
        raise Failure(f"the stack {stack.name} has {has}; name one with --board, or another stack with --stack")
    return real[0]


def current_keys(stack: Stack) -> StackKeys | None:
    """The keys that the next `pulumi up` will use: imported ones, else the state's, else the copy from a destroy."""
    if imported := stack.setting("keys"):
        return parse(imported.encode(), "the `keys` of the stack's configuration")
    return stack.keys if stack.results("keys") else stack.kept_keys


def ensure_keys(stack: Stack) -> StackKeys:
    if held := current_keys(stack):
        return held
    made = StackKeys.generate()
    stack.pulumi("config", "set", "--secret", "keys", stdin=documents.encode(made))
    log.info("made the keys of the stack %s; they are in its configuration, encrypted", stack.name)
    return made


def apt_proxy(stack: Stack) -> str:
    # `pulumi preview` explains an `image` that is not a map.
    with suppress(ValueError, AttributeError):
        proxy = str(json.loads(stack.setting("image") or "{}").get("aptProxy") or "")
        return option("image.aptProxy", proxy, building.apt_proxy)
    return ""


def prepare(stack: Stack, *, address: str, gateway: str, interface: str) -> Seed:
    """Returns the seed, once the stack's offline archive and apt proxy are set up for building the medium."""
    stackarchive.unpack(stack)
    aptproxy.use(apt_proxy(stack))
    address = option("--address", address, network.device_address)
    gateway = option("--gateway", gateway, network.host_address)
    interface = option("--interface", interface, values.port)
    if gateway and not (address and IPv4Address(gateway) in IPv4Interface(address).network):
        raise Failure(f"--gateway: {gateway} is not in the network of --address; give an address beside it")
    held = ensure_keys(stack)
    return Seed(
        authorized_key=held.access.public,
        host_key=held.installer.private,
        address=address,
        gateway=gateway,
        interface=interface,
    )
