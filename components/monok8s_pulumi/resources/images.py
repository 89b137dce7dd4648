"""The step that keeps `cluster.images` on the nodes, and what a preview says of it."""

import asyncio
import time
from collections.abc import Sequence

import pulumi
from msgspec.structs import replace
from pulumi_command import local

from monok8s_pulumi.config.rules import software
from monok8s_pulumi.device import images
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.images import ImagesRequest, unlisted


def _changes(request: ImagesRequest) -> tuple[list[str], str]:
    """The sentences for the preview, and the request's stamp."""
    inventories, _ = images.ask(request.nodes)
    lines = [
        f"{name} is loaded on {', '.join(node.name for node in nodes)}, with no restart."
        for name in request.names
        if (nodes := images.lacking(inventories, name, of_stack=True))
    ]
    dropped = sorted({name for has in inventories.values() for name in unlisted(has, request.names)})
    lines += [f"{name} is no longer kept from the kubelet's garbage collection." for name in dropped]
    stamps = (has.stamp for has in inventories.values() if has.stamp.isdecimal())
    return lines, str(time.time_ns()) if lines else max(stamps, default=request.stamp)


def keep(
    name: str, fleet: Fleet, keys: Keys, parent: pulumi.Resource, after: Sequence[pulumi.Resource]
) -> local.Command:
    with outputs.as_run_error("cluster.images"):
        names = tuple(sorted(set(map(software.image, fleet.cluster.images))))

    async def stamped(request: ImagesRequest) -> ImagesRequest:
        if not names:
            return request
        lines, stamp = await asyncio.to_thread(_changes, request)
        if lines and pulumi.runtime.is_dry_run():
            pulumi.log.info("\n".join(lines), parent)
        return replace(request, stamp=stamp)

    request = outputs.call(ImagesRequest, keys=keys.value, devices=fleet.flashed(fleet.configs), names=names)
    return step(name, "images", request.apply(stamped), parent, after=after)
