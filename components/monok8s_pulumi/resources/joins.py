from dataclasses import dataclass

import pulumi

from monok8s_pulumi.resources.cluster import Cluster
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.rollout import Rollout
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.requests import GuestRequest, JoinRequest, ProfileRequest


@dataclass(frozen=True, kw_only=True)
class JoinsArgs:
    fleet: Fleet
    cluster: Cluster
    keys: Keys
    rollout: Rollout


class Joins(pulumi.ComponentResource):
    """Joins each device, with a token made at that moment, and keeps its labels and taints as configured.

    It follows the rollout, so that none is ahead.
    """

    def __init__(self, name: str, args: JoinsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Joins", name, None, opts)
        fleet = args.fleet
        lone = sum(config.role == "control-plane" for config in fleet.configs.values()) == 1
        # etcd takes one new member at a time.
        last_plane: pulumi.Resource = args.rollout
        profiles = []
        for device, config in fleet.configs.items():
            child = f"{name}-{device}-{config.generation}"
            joined: pulumi.Resource = args.rollout
            if fleet.join:
                guest = pulumi.Output.all(args.keys.value, fleet.join.terms, fleet.flashed([device])).apply(
                    lambda v: GuestRequest(keys=v[0], terms=v[1], workers=v[2])
                )
                joined = step(child, "join-worker", guest, self, after=[args.cluster, args.rollout], once=True)
            elif config.role == "worker":
                joined = self._join(child, args, device, args.rollout)
            elif not lone:
                joined = last_plane = self._join(child, args, device, last_plane)
            profiles.append(self._keep_profile(f"{name}-{device}-profile", args, device, joined))
        args.rollout.verify_after(profiles)
        self.register_outputs({})

    def _join(self, name: str, args: JoinsArgs, device: str, after: pulumi.Resource) -> pulumi.Resource:
        fleet = args.fleet
        inputs = (args.keys.value, args.cluster.kubeconfig, fleet.devices[device].flashed, fleet.control_planes)
        request = pulumi.Output.all(*inputs).apply(
            lambda v: JoinRequest(keys=v[0], kubeconfig=v[1], device=v[2], control_planes=v[3])
        )
        return step(name, "join", request, self, after=[after], once=True)

    def _keep_profile(self, name: str, args: JoinsArgs, device: str, after: pulumi.Resource) -> pulumi.Output[str]:
        own = args.fleet.devices[device]
        profiles = pulumi.Output.all(own.profile, own.flashed_profile)
        release = profiles.apply(lambda both: "" if both[0] == both[1] else args.rollout.release)
        request = pulumi.Output.all(args.keys.value, own.flashed, profiles, args.cluster.kubeconfig, release).apply(
            lambda v: ProfileRequest(
                keys=v[0], device=v[1], profile=v[2][0], as_flashed=v[2][1], kubeconfig=v[3], release=v[4]
            )
        )
        return step(name, "profile", request, self, after=[after], secret_result=True, sees_last_result=True).stdout
