"""Creates the lab's network and devices, as children of a fleet."""

from collections.abc import Mapping
from ipaddress import IPv4Interface
from typing import NamedTuple

import pulumi

from monok8s.base import documents
from monok8s_pulumi.config import ClusterConfig, DeviceConfig
from monok8s_pulumi.lab import lab
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.requests import LabDeviceRequest, LabRequest
from monok8s_pulumi.workstation import boards


class Hardware(NamedTuple):
    # Each device's address with its prefix. A lab device keeps the one that it was made with.
    addresses: dict[str, pulumi.Output[str]]
    lab: pulumi.Input[str]


def lab_name() -> str:
    """The name that a new lab gets in this stack."""
    return lab.Lab.of(pulumi.get_project(), pulumi.get_stack()).name


def hardware(
    name: str,
    devices: Mapping[str, DeviceConfig],
    cluster: ClusterConfig,
    fleet: pulumi.Resource,
    built: pulumi.Resource,
    endpoint: str = "",
) -> Hardware:
    """Creates the lab devices. With the `endpoint` of a cluster to join, they go on that cluster's network."""
    addresses = {device: pulumi.Output.from_input(config.address) for device, config in devices.items()}
    in_lab = {
        device: config.address for device, config in sorted(devices.items()) if boards.find(config.board).board.emulator
    }
    if not in_lab:
        return Hardware(addresses, lab_name())
    given = tuple(filter(None, in_lab.values()))
    if cluster.held_address and any(devices[device].role == "control-plane" for device in in_lab):
        given += (f"{cluster.held_address}/24",)
    subnet = str(IPv4Interface(given[0]).network) if given else ""
    avoid = (cluster.pod_subnet, cluster.service_subnet)
    wanted = LabRequest(lab=lab_name(), subnet=subnet, avoid=avoid, endpoint=endpoint)
    network = step(f"{name}-lab", "lab-network", wanted, fleet, after=[built], once=True, undo="lab-remove-network")
    # From the state, since a lab keeps its name when its stack is renamed.
    made = network.stdin.apply(lambda text: documents.decode(str(text), LabRequest, "the state").lab)

    for device, address in in_lab.items():
        request = outputs.call(
            LabDeviceRequest,
            lab=made,
            name=device,
            address=address,
            reserved=given,
            board=devices[device].board,
            subnet=network.stdout if endpoint else "",
        )
        addresses[device] = step(
            f"{name}-lab-{device}", "lab-device", request, fleet, after=[network], once=True, undo="lab-remove-device"
        ).stdout
    return Hardware(addresses, made)
