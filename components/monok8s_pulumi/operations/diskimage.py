"""Writes a device's disk as an image, flashed as its installer would. `pulumi up` then finds the device running."""

import itertools
import tempfile
from contextlib import chdir
from ipaddress import IPv4Interface
from pathlib import Path

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.install.rules import install
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.config import StackConfig, nodeconfig
from monok8s_pulumi.config.rules import console
from monok8s_pulumi.operations import seed, stackarchive
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps import flash
from monok8s_pulumi.steps.requests import FlashOrder
from monok8s_pulumi.workstation import boards


def _address(config: StackConfig, name: str) -> str:
    if not (address := config.devices[name].address):
        raise Failure(f"an image needs the address of {name}, which the lab would choose; set devices.{name}.address")
    return address


def _order(stack: Stack, config: StackConfig, name: str) -> FlashOrder:
    if not (device := config.devices.get(name)):
        raise Failure(f"the stack {stack.name} has no device {name}; name one of {', '.join(sorted(config.devices))}")
    if not (board := boards.find(device.board).board).is_generic:
        raise Failure(f"the disk of a {board.name} is written only by its installer; use `monok8s media usb`")
    if device.encrypt_data:
        raise Failure(f"only the TPM of {name} can seal the key of its data; install it from `monok8s media iso`")
    planes = [other for other, found in sorted(config.devices.items()) if found.role == "control-plane"]
    lone = [] if config.cluster.shared_endpoint else [str(IPv4Interface(_address(config, one)).ip) for one in planes]
    address, password = _address(config, name), stack.setting(console.KEY)
    return FlashOrder(
        keys=seed.ensure_keys(stack),
        recipe=stackarchive.recipe_of(config),
        node=nodeconfig.of(name, device, config.cluster, address, lone, password, guest=not planes),
        board=board.name,
        disk="",
        generation=device.generation,
        wipe="",
        authorized_keys=config.cluster.authorized_keys,
        depots=(),
        lab="",
    )


def write(stack: Stack, name: str, file: Path) -> None:
    stackarchive.unpack(stack)
    with chdir(stack.project), tempfile.TemporaryDirectory(dir=file.parent, prefix=".partial-") as scratch:
        order = _order(stack, stackarchive.configuration(stack), name)
        bundle = bundles.ensure(order.recipe, order.board, order.keys)
        identity = install.Identity(stack=order.keys.stack_id, device=name, generation=order.generation)
        request = flash.request_of(order, install.Claim(identity=identity, disk=""), bundle)
        given = itertools.chain([documents.encode(request) + b"\n"], *map(bundle.content, bundle.manifest.files))
        kind = "qcow2" if file.suffix.lower() == ".qcow2" else "raw"
        medium.make(order.recipe.folder(order.board), given, kind, Path(scratch))
        Path(scratch, "disk").replace(file)
