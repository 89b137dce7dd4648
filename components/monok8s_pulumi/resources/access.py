"""The step that changes a running device's SSH keys and management address."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import pulumi

from monok8s.base.errors import Failure
from monok8s.config import sections
from monok8s.config.rules.changes import management_of
from monok8s.config.rules.settings import given
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.resources.outputs import call
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.access import TOO_OLD
from monok8s_pulumi.steps.requests import Access, AccessRequest, Flashed, FlashedWith
from monok8s_pulumi.workstation.keys import StackKeys


def _access(device: Flashed, node: NodeConfig, keys: StackKeys) -> Access:
    return Access(install=device.install, management=management_of(node), key=keys.access.public)


def _request(keys: StackKeys, device: Flashed, was: FlashedWith, node: NodeConfig) -> AccessRequest:
    as_flashed, wanted = _access(device, was.node, was.keys), _access(device, node, keys)
    return AccessRequest(keys=keys, device=device, as_flashed=as_flashed, wanted=wanted)


def _changes(request: AccessRequest) -> list[str]:
    """It asks the device, which may have been moved before."""
    has = request.as_flashed.management
    for each in (request.wanted, request.as_flashed):
        node = NodeClient(request.keys, each.of(request.device).host)
        with suppress(Failure):
            if not node.protocol:
                raise pulumi.RunError(TOO_OLD.format(node.name, "network"))
            has = management_of(node.config())
            break
    return sections.describe(given(has), given(request.wanted.management))


async def _preview(request: AccessRequest, parent: pulumi.Resource) -> None:
    if request.wanted.management != request.as_flashed.management:
        for line in await asyncio.to_thread(_changes, request):
            pulumi.log.info(f"{request.device.host.name}: {line}", parent)


def keep(
    name: str,
    keys: pulumi.Output[StackKeys],
    device: pulumi.Output[Flashed],
    was: pulumi.Output[FlashedWith],
    node: pulumi.Output[NodeConfig],
    parent: pulumi.Resource,
    accepted: Sequence[object],
) -> pulumi.Output[Flashed]:
    """Returns the device at its present address. A preview knows that, and an update waits for the step."""
    request = call(_request, keys, device, was, node, wait_for=accepted)
    if pulumi.runtime.is_dry_run():
        _: pulumi.Output[None] = call(_preview, request, parent)
    done = step(name, "access", request, parent, sees_last_result=True)
    # Not from the configuration of the node, which has a secret.
    moved = pulumi.Output.unsecret(node.apply(management_of))
    return call(lambda own, to: Access(install="", management=to, key="").of(own), device, moved, wait_for=[done.urn])
