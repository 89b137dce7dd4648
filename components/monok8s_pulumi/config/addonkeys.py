"""The schema of `devices.NAME.vpp`, and the rules that it and `cluster.cni` put on other keys."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from monok8s.addons import registry as addons
from monok8s.addons.vpp import rules as vpp
from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid, child_path, quoted
from monok8s_pulumi.config.annotations import rule
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.config.rules import values
from monok8s_pulumi.workstation import boards

_Section = Mapping[str, Any]


def _cause_and_fix(failure: Failure) -> tuple[str, str]:
    cause, _, fix = str(failure).rpartition("; ")
    return cause, fix


def _command(text: str) -> str:
    try:
        return vpp.command(text)
    except Failure as failure:
        raise Invalid(*_cause_and_fix(failure)) from None


def _image(text: str) -> str:
    if not re.fullmatch(r"(?!.*://)\w[-\w.:/@]*", text, re.ASCII):
        raise Invalid(f"{quoted(text)} is not an image's name", "write it as in example.com/team/vpp:1")
    return text


class VppConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    ports: Annotated[
        tuple[Annotated[str, rule(values.interface)], ...],
        Meta(max_length=16, description="The ports that VPP drives, never the management port. None means no VPP."),
    ] = ()
    commands: Annotated[
        tuple[Annotated[str, rule(_command), Meta(max_length=vpp.MAX_COMMAND)], ...],
        Meta(max_length=vpp.MAX_COMMANDS, description="Lines for VPP's command line, which it runs as it starts."),
    ] = ()
    image: Annotated[
        str, rule(_image), Meta(max_length=512, description="An image to pull, in place of the release's own.")
    ] = ""


def check(stack: _Section) -> Iterator[Mistake]:
    """Checks each device's VPP ports against its board and its management interface."""
    for name, device in (stack["devices"] or {}).items():
        if not device or not device.get("board") or device["interface"] is None:
            continue
        path, board = child_path("devices", name), boards.find(device["board"]).board
        ports = [port for port in (device.get("vpp") or {}).get("ports") or () if port]
        try:
            if ports or board.hardware.vpp:
                vpp.chosen(board, ports, [device["interface"] or board.interface])
        except Failure as failure:
            yield Mistake(f"{path}.vpp.ports" if ports else f"{path}.interface", *_cause_and_fix(failure))


def with_images(stack: _Section) -> _Section:
    """Adds the pod network's images to `image.preload` of a checked configuration."""
    needed = network.preloaded(stack["version"]) if (network := addons.pod_network(stack["cluster"]["cni"])) else ()
    preload = [*stack["image"]["preload"], *(name for name in needed if name not in stack["image"]["preload"])]
    return {**stack, "image": {**stack["image"], "preload": preload}}
