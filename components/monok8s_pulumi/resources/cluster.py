"""The Cluster component, which forms the Kubernetes cluster and provides its kubeconfig."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pulumi

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s_pulumi.device import controlplanes, credential
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.resources import endpoint as endpoints
from monok8s_pulumi.resources import outputs
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.join import Join
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.requests import ClusterRequest, ExternalJoinRequest
from monok8s_pulumi.workstation import cache
from monok8s_pulumi.workstation.keys import StackKeys


@dataclass(frozen=True, kw_only=True)
class ClusterArgs:
    fleet: Fleet
    keys: Keys


def _cache(kubeconfig: str) -> None:
    if not pulumi.runtime.is_dry_run():
        files.write(cache.kubeconfig(pulumi.get_stack()), kubeconfig + "\n", 0o600)


class Cluster(pulumi.ComponentResource):
    """Forms the cluster, unless a control plane already holds one. Nothing here depends on the release.

    For a fleet that joins an external cluster, it joins one worker.
    """

    join: Join | None
    stack_id: pulumi.Output[str]
    """Not a secret: every Node of the stack has it as a label."""
    kubeconfig: pulumi.Output[str]
    """Empty for a stack that has only a join token."""
    endpoint: pulumi.Output[str]
    """As host:port."""

    def __init__(self, name: str, args: ClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Cluster", name, None, opts)
        self.join, self.config = args.fleet.join, args.fleet.cluster
        self.stack_id = pulumi.Output.unsecret(args.keys.value.apply(lambda keys: keys.stack_id))
        if self.join:
            self._join(name, args, self.join)
        else:
            self._form(name, args)
        self.register_outputs({"endpoint": self.endpoint})

    def _form(self, name: str, args: ClusterArgs) -> None:
        request = outputs.call(
            ClusterRequest, keys=args.keys.value, stack=pulumi.get_stack(), control_planes=args.fleet.control_planes
        )
        # Once, so that a preview can ask the cluster while control planes come and go.
        formed = step(
            name, "cluster", request, self, after=[args.fleet], once=True, secret_result=True, sees_last_result=True
        )
        self.endpoint = args.fleet.endpoint
        is_reachable = endpoints.keep(f"{name}-endpoint", args.fleet, args.keys.value, self, formed)
        self.kubeconfig = pulumi.Output.secret(
            outputs.call(self._current_kubeconfig, args, formed.stdout, self.endpoint, wait_for=[is_reachable])
        )

    def _current_kubeconfig(self, args: ClusterArgs, original: str, endpoint: str) -> pulumi.Input[str]:
        if not credential.is_stale(original, endpoint, datetime.now(UTC)):
            # The cluster may have come back to its first endpoint.
            if (cached := cache.kubeconfig(pulumi.get_stack())).exists() and endpoint not in cached.read_text():
                _cache(original)
            return original
        return outputs.call(self._renewed, args.keys.value, args.fleet.plane_hosts, original, endpoint)

    def _renewed(self, keys: StackKeys, hosts: tuple[Host, ...], original: str, endpoint: str) -> str:
        try:
            renewed = controlplanes.renewed_kubeconfig(keys, hosts, original, endpoint)
        except Failure as failure:
            pulumi.log.warn(f"the kubeconfig cannot be renewed, since {failure}", self)
            return original
        _cache(renewed)
        return renewed

    def _join(self, name: str, args: ClusterArgs, join: Join) -> None:
        stack, workers = pulumi.get_stack(), args.fleet.flashed(args.fleet.devices)
        request = outputs.call(
            ExternalJoinRequest, keys=args.keys.value, terms=join.terms, workers=workers, stack=stack
        )
        joined = step(name, "join-cluster", request, self, after=[args.fleet], secret_result=True)
        # Not the step's result, which a preview does not know whenever a worker comes or goes.
        self.kubeconfig = outputs.call(lambda terms: terms.kubeconfig, join.terms, wait_for=[joined.id])
        self.endpoint = pulumi.Output.from_input(join.endpoint)
