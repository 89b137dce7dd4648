"""What a stack puts on an installer's medium: its board, and the seed."""

import json
import logging
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Interface

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.install.rules.install import Seed
from monok8s_pulumi.config.mistakes import Invalid
from monok8s_pulumi.config.rules import network, values
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys, parse

log = logging.getLogger(__name__)


def option(name: str, text: str, rule: Callable[[str], str]) -> str:
    try:
        return rule(text.strip()) if text else ""
    except Invalid as invalid:
        raise Failure(f"{name}: {invalid.cause}; {invalid.fix}") from None


def _listed_boards(stack: Stack) -> list[boards.BoardFolder]:
    try:
        settings = {device["board"].strip() for device in json.loads(stack.setting("devices") or "{}").values()}
    except (ValueError, AttributeError, KeyError, TypeError):
        raise Failure("not every device of the stack has a board; see `pulumi preview`, or give --board") from None
    # In a stack's file, a path starts at the project's folder.
    found = (boards.find(text, stack.project) for text in settings)
    return list({folder.board.name: folder for folder in found if folder.board.has_bootloader}.values())


def board(stack: Stack, given: str | None) -> boards.BoardFolder:
    if given:
        if not (folder := boards.find(given)).board.has_bootloader:
            raise Failure(f"the board {given} has no bootloader and needs no medium; name another")
        return folder
    listed = _listed_boards(stack)
    real = [folder for folder in listed if not folder.board.emulator] or listed
    if len(real) != 1:
        has = " and ".join(sorted(folder.board.name for folder in real)) or "no board that starts from a medium"
        raise Failure(f"the stack {stack.name} has {has}; name one with --board, or another stack with --stack")
    return real[0]


def held_keys(stack: Stack) -> StackKeys | None:
    """Those that the next `pulumi up` will use: an import wins over the state, and that over a kept copy."""
    if imported := stack.setting("keys"):
        return parse(imported.encode(), "the `keys` of the stack's configuration")
    return stack.keys if stack.results("keys") else stack.kept_keys


def _keys(stack: Stack) -> StackKeys:
    if held := held_keys(stack):
        return held
    made = StackKeys.generate()
    stack.pulumi("config", "set", "--secret", "keys", stdin=documents.encode(made))
    log.info("made the keys of the stack %s; they are in its configuration, encrypted", stack.name)
    return made


def of(stack: Stack, *, address: str, gateway: str, interface: str) -> Seed:
    address = option("--address", address, network.device_address)
    gateway = option("--gateway", gateway, network.host_address)
    interface = option("--interface", interface, values.interface)
    if gateway and not (address and IPv4Address(gateway) in IPv4Interface(address).network):
        raise Failure(f"--gateway: {gateway} is not in the network of --address; give an address beside it")
    held = _keys(stack)
    return Seed(
        authorized_key=held.access.public,
        host_key=held.installer.private,
        address=address,
        gateway=gateway,
        interface=interface,
    )
