"""The schemas of `devices.NAME.vpp` and `cluster.addons`, and the rules that they and `cluster.cni` put on others."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_interface, ip_network
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from monok8s.addons import registry as addons
from monok8s.addons.optional.addon import Facts, Network
from monok8s.addons.vpp import rules as vpp
from monok8s.base import schema
from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid, child_path, quoted
from monok8s_pulumi.config.annotations import rule
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.config.rules import values
from monok8s_pulumi.workstation import boards

_Section = Mapping[str, Any]
_SUBNETS = ("podSubnet", "serviceSubnet", "podSubnet6", "serviceSubnet6")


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


read_optional = addons.read_optional
optional = schema.one_of(*addons.OPTIONAL_BY_NAME)


def _facts(cluster: _Section, devices: Mapping[str, _Section], names: Iterable[str]) -> Facts:
    networks: list[Network] = []
    taken = {ip_network(cluster[key]): f"cluster.{key}" for key in _SUBNETS if cluster.get(key)}
    used = {"cluster.virtualIP": cluster.get("virtualIP")} | {
        f"cluster.dns[{n}]": a for n, a in enumerate(cluster.get("dns") or ())
    }
    knows_all = all(device.get("address") for device in devices.values())
    for path, device in devices.items():
        used |= {f"{path}.{key}": device.get(key) for key in ("address", "gateway", "address6", "gateway6")}
        for link, settings in (device.get("links") or {}).items():
            used[f"{path}.links.{link}.address"] = settings.get("address")
    for key, texts in used.items():
        for text in texts if isinstance(texts, list) else [texts]:
            knows_all &= text != "dhcp"
            with suppress(ValueError):
                own = ip_interface(text or "")
                taken.setdefault(ip_network(own.ip), f"{own.ip}, which is {key}")
                if "/" in str(text):
                    networks.append(own.network)
                    for edge in (own.network[0], own.network[-1]):
                        taken.setdefault(ip_network(edge), f"{edge}, which is an end of {own.network}")
    return Facts(
        cluster["addons"],
        volumes={name: list(device.get("volumes") or ()) for name, device in zip(names, devices.values(), strict=True)},
        networks=networks if knows_all else (),
        taken=taken,
        kubelets={
            f"{path}.kubelet": part.get("kubelet") or {} for path, part in {"cluster": cluster, **devices}.items()
        },
    )


def check(stack: _Section) -> Iterator[Mistake]:
    yield from _check_vpp(stack)
    cluster, devices = stack["cluster"] or {}, stack["devices"] or {}
    if cluster.get("addons"):
        facts = _facts(
            cluster, {child_path("devices", name): device or {} for name, device in devices.items()}, devices
        )
        for name, settings in facts.addons.items():
            for fault in addons.OPTIONAL_BY_NAME[name].faults(settings, facts):
                yield Mistake(fault.path(f"cluster.addons.{name}"), fault.cause, fault.fix)
    if cluster.get("networkPolicy") is False and addons.pod_network(cluster.get("cni") or ""):
        yield Mistake(
            "cluster.networkPolicy", f"has no effect on `cni: {cluster['cni']}`, which enforces them", "remove it"
        )


def _check_vpp(stack: _Section) -> Iterator[Mistake]:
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
    """Adds the pod network's images to a checked configuration's `image.preload`, and the add-ons to `image.addons`."""
    needed = network.preloaded(stack["version"]) if (network := addons.pod_network(stack["cluster"]["cni"])) else ()
    preload = [*stack["image"]["preload"], *(name for name in needed if name not in stack["image"]["preload"])]
    built = sorted({*stack["image"]["addons"], *stack["cluster"]["addons"]})
    return {**stack, "image": {**stack["image"], "preload": preload, "addons": built}}
