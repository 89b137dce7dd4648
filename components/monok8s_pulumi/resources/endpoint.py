"""The step that gives a running cluster another endpoint or virtual IP."""

import asyncio
from collections.abc import Sequence

import pulumi

from monok8s.base.errors import Failure
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.outputs import call
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.resources.survey import known
from monok8s_pulumi.steps.access import TOO_OLD
from monok8s_pulumi.steps.requests import Endpoint, EndpointRequest, Flashed
from monok8s_pulumi.workstation.keys import StackKeys


def _has(node: NodeConfig, endpoint: str, virtual_ip: str) -> bool:
    return (node.endpoint, node.virtual_ip) == (endpoint, virtual_ip * node.is_control_plane)


def _request(
    keys: StackKeys, devices: tuple[Flashed, ...], flashed: Sequence[NodeConfig], endpoint: str, virtual_ip: str
) -> EndpointRequest:
    wanted = Endpoint(endpoint=endpoint, virtual_ip=virtual_ip, installs=tuple(each.install for each in devices))
    is_as_flashed = all(_has(node, endpoint, virtual_ip) for node in flashed)
    return EndpointRequest(keys=keys, devices=devices, wanted=wanted, is_as_flashed=is_as_flashed)


def _unmoved(nodes: Sequence[NodeClient], endpoint: str, virtual_ip: str) -> NodeConfig | None:
    """Asks the first control plane that answers."""
    for node in nodes:
        try:
            if not node.protocol:
                raise pulumi.RunError(TOO_OLD.format(node.name, "endpoint"))
            return None if _has(config := node.config(), endpoint, virtual_ip) else config
        except Failure:
            continue
    return None


async def _preview(fleet: Fleet, keys: StackKeys, endpoint: str, parent: pulumi.Resource) -> object:
    """Unknown if the cluster does not answer at the endpoint yet. One that is as it was flashed is not asked."""
    planes = [fleet.devices[name] for name, config in fleet.configs.items() if config.role == "control-plane"]
    virtual_ip = fleet.cluster.held_address
    if all(_has(node, endpoint, virtual_ip) for node in await known(plane.flashed_node for plane in planes)):
        return True
    nodes = [NodeClient(keys, device.host) for device in await known(plane.flashed for plane in planes)]
    if not (old := await asyncio.to_thread(_unmoved, nodes, endpoint, virtual_ip)):
        return True
    held = f", and the control planes hold {virtual_ip}" if virtual_ip else ""
    restarts = "restarts the kubelet, kube-proxy and the agent on every node"
    pulumi.log.info(f"the endpoint goes from {old.endpoint} to {endpoint}{held} ({restarts})", parent)
    return pulumi.UNKNOWN


def keep(
    name: str, fleet: Fleet, keys: pulumi.Output[StackKeys], parent: pulumi.Resource, after: pulumi.Resource
) -> pulumi.Output[object]:
    """Returns an output that is known once the cluster answers at the fleet's endpoint."""
    flashed = [device.flashed_node for device in fleet.devices.values()]
    devices, virtual_ip = fleet.flashed(fleet.devices), fleet.cluster.held_address
    request = call(_request, keys, devices, pulumi.Output.all(*flashed), fleet.endpoint, virtual_ip)
    done = step(name, "endpoint", request, parent, after=[after], sees_last_result=True)
    if pulumi.runtime.is_dry_run():
        return call(_preview, fleet, keys, fleet.endpoint, parent, wait_for=[done.urn])
    return done.urn
