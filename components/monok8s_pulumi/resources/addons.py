"""The step that keeps the optional add-ons, and what a preview says of them."""

import asyncio
import uuid
from collections.abc import Sequence

import pulumi
from pulumi_command import local

from monok8s.addons import registry
from monok8s.addons.optional.addon import Facts
from monok8s.kube.api import ApiFailure, Object
from monok8s_pulumi.kube import access, addons
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.addons import AddonsRequest


def _changes(kubeconfig: str, wanted: addons.Wanted) -> tuple[list[str], str]:
    """The sentences for the preview, and the request's stamp."""
    api = access.connect(kubeconfig)
    installed, lines = addons.installed(api), []
    for addon in registry.OPTIONAL:
        lacking = addons.missing(api, addon.name, wanted[addon.name]) if addon.name in wanted else []
        if addon.name in installed and addon.name not in wanted:
            lines.append(f"The add-on {addon.name} is removed. {addon.loss}.")
        elif lacking and addon.name in installed:
            lines.append(f"The add-on {addon.name} gets back what it lacks: {', '.join(lacking)}.")
        elif lacking:
            lines.append(f"The add-on {addon.name} brings {addon.title}, once a node runs the release that has it.")
    return lines, uuid.uuid4().hex if lines else addons.stamp(api)


def keep(
    name: str, fleet: Fleet, kubeconfig: pulumi.Output[str], parent: pulumi.Resource, after: Sequence[pulumi.Resource]
) -> local.Command:
    with outputs.as_run_error("cluster.addons"):
        on = registry.read_optional(fleet.cluster.addons)
    facts = Facts(on, volumes={device: list(config.volumes) for device, config in fleet.configs.items()})
    wanted: dict[str, list[Object]] = {
        addon.name: addon.objects_for(on[addon.name], facts) for addon in registry.OPTIONAL if addon.name in on
    }

    async def request(text: str) -> AddonsRequest:
        with outputs.as_run_error():
            try:
                lines, stamp = await asyncio.to_thread(_changes, text, wanted)
            except ApiFailure:
                # The rollout warns of that.
                lines, stamp = [], ""
        if lines and pulumi.runtime.is_dry_run():
            pulumi.log.info("\n".join(lines), parent)
        return AddonsRequest(kubeconfig=text, wanted=wanted, stamp=stamp)

    return step(name, "addons", kubeconfig.apply(request), parent, after=after)
