from dataclasses import dataclass

import msgspec
import pulumi

from monok8s.cluster.api import Api, ApiFailure
from monok8s.model import crds, names
from monok8s.model.errors import Failure
from monok8s.model.resources import CatalogSource, UpgradeSpec
from monok8s_pulumi.resources.cluster import Cluster
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.objects import ClusterObjects, KubernetesObject
from monok8s_pulumi.resources.release import Release
from monok8s_pulumi.resources.step import step
from monok8s_pulumi.steps.depot import hops_to
from monok8s_pulumi.steps.membership import has_left
from monok8s_pulumi.steps.requests import DepotRequest, FollowRequest, MembersRequest
from monok8s_pulumi.workstation.bundles import depot_url
from monok8s_pulumi.workstation.recipe import Recipe

UPGRADE = "monok8s"


@dataclass(frozen=True, kw_only=True)
class RolloutArgs:
    release: Release
    fleet: Fleet
    cluster: Cluster
    objects: ClusterObjects
    keys: Keys


class Rollout(pulumi.ComponentResource):
    """Removes the Nodes that have left, fills the depot, sets the OSUpgrade and follows it to its end."""

    release: pulumi.Output[str]
    """The release that every node was seen to run."""

    def __init__(self, name: str, args: RolloutArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Rollout", name, None, opts)
        recipe, kubeconfig, planes = args.release.recipe, args.cluster.kubeconfig, args.fleet.control_planes
        generations = {device: config.generation for device, config in args.fleet.configs.items()}
        listed = pulumi.Output.all(kubeconfig, args.keys.value).apply(
            lambda v: MembersRequest(kubeconfig=v[0], stack_id=v[1].stack_id, generations=generations)
        )
        listed.apply(lambda request: self._show_plan(request, recipe))
        members = step(f"{name}-members", "members", listed, self, after=[args.objects])
        wanted = pulumi.Output.all(args.keys.value, kubeconfig, planes).apply(
            lambda v: DepotRequest(
                keys=v[0], kubeconfig=v[1], control_planes=v[2], recipe=recipe, boards=args.release.boards
            )
        )
        depot = step(f"{name}-depot", "depot", wanted, self, after=[members, args.release])

        catalog = planes.apply(lambda found: CatalogSource(url=f"{depot_url(found[0].host.address)}/{names.CATALOG}"))
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": crds.UPGRADE[0],
            "metadata": {"name": UPGRADE, "namespace": names.NAMESPACE},
            "spec": catalog.apply(
                lambda source: msgspec.to_builtins(UpgradeSpec(desired_version=recipe.id, catalog=source))
            ),
        }
        upgrade = KubernetesObject(f"{name}-upgrade", manifest, {}, self, args.objects.provider, [depot])
        followed = pulumi.Output.all(kubeconfig, upgrade.metadata).apply(
            lambda v: FollowRequest(
                kubeconfig=v[0], upgrade=UPGRADE, generation=int(v[1].get("generation", 0)), release=recipe.id
            )
        )
        self.release = step(f"{name}-follow", "follow", followed, self, after=[upgrade]).stdout
        self.register_outputs({"release": self.release})

    def _show_plan(self, members: MembersRequest, recipe: Recipe) -> None:
        try:
            nodes = [node for node in Api.of_kubeconfig(members.kubeconfig).nodes() if not has_left(node, members)]
            hops = hops_to(recipe, nodes)
        except ApiFailure as failure:
            pulumi.log.warn(f"there is no plan to show, since {failure}; see `monok8s status`", self)
        except Failure as failure:
            raise pulumi.RunError(f"version: {failure}") from None
        else:
            planes = [node.name for node in nodes if node.control_plane]
            outage = {planes[0]: "; the API is away meanwhile"} if len(planes) == 1 else {}
            lines = [
                f"{number}. {hop.node}: {hop.source} to {hop.to}{outage.get(hop.node, '')}"
                for number, hop in enumerate(hops, 1)
            ]
            if lines:
                pulumi.log.info("\n".join(["Nodes will reboot, one at a time:", *lines]), self)
