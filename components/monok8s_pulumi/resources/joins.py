import asyncio
from contextlib import suppress
from dataclasses import dataclass

import pulumi
from pulumi_command import local

from monok8s.base.errors import Failure
from monok8s.config import sections
from monok8s.config.rules.spec import NodeSpec, Update
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.resources import addons, images
from monok8s_pulumi.resources.cluster import Cluster
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.outputs import call
from monok8s_pulumi.resources.rollout import Rollout
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.requests import EncryptionRequest, ExternalJoinRequest, JoinRequest, ProfileRequest


@dataclass(frozen=True, kw_only=True)
class JoinsArgs:
    fleet: Fleet
    cluster: Cluster
    keys: Keys
    rollout: Rollout


class Joins(pulumi.ComponentResource):
    """Joins each device, with a token made at that moment, and keeps its labels and taints as configured.

    It follows the rollout, so that none is ahead. Then it brings `cluster.addons` and `cluster.images`.
    """

    def __init__(self, name: str, args: JoinsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Joins", name, None, opts)
        fleet = args.fleet
        lone = sum(config.role == "control-plane" for config in fleet.configs.values()) == 1
        # etcd takes one new member at a time.
        last_plane: pulumi.Resource = args.rollout
        steps = []
        for device, config in fleet.configs.items():
            child = f"{name}-{device}-{config.generation}"
            joined: pulumi.Resource = args.rollout
            if fleet.join:
                worker = call(
                    ExternalJoinRequest, keys=args.keys.value, terms=fleet.join.terms, workers=fleet.flashed([device])
                )
                joined = step(child, "join-worker", worker, self, after=[args.cluster, args.rollout], once=True)
            elif config.role == "worker":
                joined = self._join(child, args, device, args.rollout)
            elif not lone:
                joined = last_plane = self._join(child, args, device, last_plane)
            steps.append(self._keep_profile(f"{name}-{device}-profile", args, device, joined))
        args.rollout.verify_after([each.stdout for each in steps])
        if not fleet.join:
            request = call(
                EncryptionRequest,
                keys=args.keys.value,
                control_planes=fleet.control_planes,
                rollout=args.rollout.result,
            )
            # It restarts API servers, which every other step here needs.
            encrypted = step(f"{name}-encryption", "encryption", request, self, after=steps, sees_last_result=True)
            addons.keep(f"{name}-addons", fleet, args.cluster.kubeconfig, self, [encrypted])
        images.keep(f"{name}-images", fleet, args.keys, self, steps)
        self.register_outputs({})

    def _join(self, name: str, args: JoinsArgs, device: str, after: pulumi.Resource) -> pulumi.Resource:
        request = call(
            JoinRequest,
            keys=args.keys.value,
            kubeconfig=args.cluster.kubeconfig,
            device=args.fleet.devices[device].flashed,
            control_planes=args.fleet.control_planes,
        )
        return step(name, "join", request, self, after=[after], once=True)

    def _keep_profile(self, name: str, args: JoinsArgs, device: str, after: pulumi.Resource) -> local.Command:
        own = args.fleet.devices[device]
        release = call(
            lambda new, old: "" if new == old else args.rollout.release, new=own.profile, old=own.flashed_profile
        )
        request = call(
            ProfileRequest,
            keys=args.keys.value,
            device=own.flashed,
            profile=own.profile,
            as_flashed=own.flashed_profile,
            kubeconfig=args.cluster.kubeconfig,
            release=release,
        )
        if pulumi.runtime.is_dry_run():
            _: pulumi.Output[None] = request.apply(self._preview)
        return step(name, "profile", request, self, after=[after], secret_result=True, sees_last_result=True)

    async def _preview(self, request: ProfileRequest) -> None:
        """Says what will change. A node that should be as it was flashed is not asked."""
        node, profile = NodeClient(request.keys, request.device.host), request.profile
        if profile == request.as_flashed:
            return
        with suppress(Failure):
            has = (await asyncio.to_thread(node.status)).settings
            if has and has.spec is not None:
                wanted, changed = NodeSpec(profile=profile).public, Update(profile=profile).keys
                for line in sections.describe(has.spec, has.spec | {key: wanted.get(key) for key in changed}):
                    pulumi.log.info(f"{node.name}: {line}", self)
