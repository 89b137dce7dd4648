from dataclasses import dataclass

import pulumi

from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.requests import ClusterRequest


@dataclass(frozen=True, kw_only=True)
class ClusterArgs:
    fleet: Fleet
    keys: Keys


class Cluster(pulumi.ComponentResource):
    """Forms the cluster, unless a control plane already holds one. Nothing here depends on the release."""

    kubeconfig: pulumi.Output[str]
    endpoint: pulumi.Output[str]
    """As host:port."""

    def __init__(self, name: str, args: ClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Cluster", name, None, opts)
        stack = pulumi.get_stack()
        request = pulumi.Output.all(args.keys.value, args.fleet.control_planes).apply(
            lambda values: ClusterRequest(keys=values[0], stack=stack, control_planes=values[1])
        )
        formed = step(name, "cluster", request, self, after=[args.fleet], secret_result=True, sees_last_result=True)
        self.kubeconfig = pulumi.Output.secret(formed.stdout)
        self.endpoint = args.fleet.control_planes.apply(lambda planes: planes[0].endpoint)
        self.register_outputs({"endpoint": self.endpoint})
