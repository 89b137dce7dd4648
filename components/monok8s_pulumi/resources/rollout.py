import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pulumi
from msgspec.structs import replace

from monok8s.cluster.api import Api, ApiAway, ApiFailure
from monok8s.model import crds, documents, names, welcome
from monok8s.model.errors import Failure
from monok8s.model.nodes import Node
from monok8s.model.resources import CatalogSource, Upgrade, UpgradeSpec
from monok8s.model.versions import Version
from monok8s_pulumi import etcdcheck, preview
from monok8s_pulumi.config import ConfigError, UpgradeConfig
from monok8s_pulumi.resources import losses, supply
from monok8s_pulumi.resources.cluster import Cluster
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.objects import ClusterObjects, KubernetesObject
from monok8s_pulumi.resources.release import Release
from monok8s_pulumi.resources.step import result, step
from monok8s_pulumi.resources.survey import Survey, warn_of_flashes
from monok8s_pulumi.steps import departure
from monok8s_pulumi.steps.follow import unfinished_follows
from monok8s_pulumi.steps.objects import guest_name
from monok8s_pulumi.steps.requests import (
    DepotRequest,
    Flashed,
    Followed,
    FollowRequest,
    JoinTerms,
    MembersRequest,
    TrustRequest,
)
from monok8s_pulumi.workstation import budgets
from monok8s_pulumi.workstation.bundles import depot_url
from monok8s_pulumi.workstation.keys import StackKeys
from monok8s_pulumi.workstation.kubeconfig import connect

_CANNOT_UPGRADE = (
    "with joinToken alone this stack cannot upgrade its workers or remove their Nodes: each keeps the release that it "
    "was flashed with, whatever `version` and `image` say. Set joinKubeconfig for that"
)


def applied(spec: UpgradeSpec) -> object:
    """Without empty maps: server-side apply turns one that was filled before into a null, which the CRD refuses."""
    return json.loads(documents.encode(spec), object_hook=lambda found: {k: v for k, v in found.items() if v != {}})


@dataclass(frozen=True, kw_only=True)
class RolloutArgs:
    release: Release
    fleet: Fleet
    cluster: Cluster
    objects: ClusterObjects
    keys: Keys
    upgrade: UpgradeConfig = field(default_factory=UpgradeConfig)


@dataclass(frozen=True, kw_only=True)
class _Plan:
    upgrade: Upgrade | None = None
    moves_nodes: bool = False


def _upgrade(api: Api, title: str) -> Upgrade | None:
    try:
        return api.upgrade(title)
    except ApiFailure as failure:
        # A first update is making the CRD, and its kind is refused at first. The survey tells of one that was deleted.
        if isinstance(failure, ApiAway) and failure.code:
            return None
        raise


def _for_guests(spec: UpgradeSpec, stack_id: str) -> UpgradeSpec:
    labels = spec.node_selector.match_labels | {names.STACK_LABEL: stack_id}
    return replace(spec, node_selector=replace(spec.node_selector, match_labels=labels))


def _depots(args: RolloutArgs) -> pulumi.Output[tuple[Flashed, ...]]:
    if not args.fleet.join:
        return args.fleet.control_planes
    return args.fleet.flashed([min(args.fleet.configs, key=lambda name: (name in args.upgrade.skip_while_down, name))])


def _refuse_ahead(terms: JoinTerms, version: Version) -> None:
    try:
        welcome.refuse_ahead(version, str(connect(terms.kubeconfig).read("/version").get("gitVersion")))
    except ApiFailure:
        # The plan warns of it, and a worker looks again before it joins.
        return
    except Failure as failure:
        raise pulumi.RunError(f"join: {failure}") from None


def _staying(nodes: list[Node], members: MembersRequest) -> list[Node]:
    try:
        departure.require_quorum(nodes, members)
    except Failure as failure:
        raise pulumi.RunError(f"devices: {failure}") from None
    return [node for node in nodes if not departure.has_left(node, members)]


def _require_every_plane(nodes: list[Node], spec: UpgradeSpec, stack_id: str) -> None:
    """One that the rollout itself has taken down does not count."""
    own = [node for node in nodes if node.labels.get(names.STACK_LABEL) == stack_id and not node.cordoned_by_us]
    if not spec.paused and (down := [name for name, well in departure.health_of_planes(own).items() if not well]):
        raise Failure(
            f"no upgrade starts while the control plane {' and '.join(down)} is down, since etcd has no other member "
            "to spare. Switch it on, or replace it first"
        )


class Rollout(pulumi.ComponentResource):
    """Removes the Nodes that have left, fills the depot, sets the OSUpgrade and follows it to its end."""

    release: pulumi.Output[str]
    """The release that every node was seen to run. It is empty while they differ, and with only a join token."""

    def __init__(self, name: str, args: RolloutArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Rollout", name, None, opts)
        self._survey: Survey | None = None
        if (join := args.fleet.join) and join.kubeconfig is None:
            pulumi.log.warn(_CANNOT_UPGRADE, self)
            self._warned: pulumi.Output[None] = args.keys.value.apply(lambda _: warn_of_flashes(args.fleet, (), self))
            self.release = pulumi.Output.from_input("")
        else:
            self._roll_out(name, args)
        self.register_outputs({"release": self.release})

    def verify_after(self, done: Sequence[pulumi.Output[str]]) -> None:
        """Fails the update if a device has no Node once those results are known."""
        if self._survey:
            self._survey.after(done, self.release)

    def _roll_out(self, name: str, args: RolloutArgs) -> None:
        recipe, kubeconfig, planes = args.release.recipe, args.cluster.kubeconfig, _depots(args)
        generations = {device: config.generation for device, config in args.fleet.configs.items()}
        listed = pulumi.Output.all(kubeconfig, args.keys.value).apply(
            lambda v: MembersRequest(kubeconfig=v[0], stack_id=v[1].stack_id, generations=generations)
        )
        chosen = args.upgrade.spec(recipe.id, CatalogSource())
        policy: pulumi.Input[UpgradeSpec] = chosen
        title: pulumi.Input[str] = names.STACK_UPGRADE
        allowed = None
        if join := args.fleet.join:
            policy = args.cluster.stack_id.apply(lambda stack_id: _for_guests(chosen, stack_id))
            title = args.cluster.stack_id.apply(guest_name)
            allowed = join.terms.apply(lambda terms: _refuse_ahead(terms, recipe.release.version))
        planned = pulumi.Output.all(listed, args.keys.value, policy, title, allowed).apply(
            lambda v: self._show_plan(args, *v[:4])
        )
        self._survey = Survey(
            fleet=args.fleet, keys=args.keys.value, members=listed, upgrade=title, spec=chosen, parent=self
        )
        # After the plan, which may be refused.
        found = self._survey.before([planned, *args.objects.crds])
        unfinished = pulumi.Output.all(planned, found).apply(
            lambda v: unfinished_follows(v[0].upgrade, recipe.id, nodes_behind=v[0].moves_nodes or v[1].behind)
        )
        devices = args.fleet.flashed(args.fleet.configs)
        leaving = pulumi.Output.all(listed, args.keys.value, args.fleet.control_planes, devices, found, title).apply(
            lambda v: replace(v[0], keys=v[1], control_planes=v[2], devices=v[3], repairs=v[4].repairs, upgrade=v[5])
        )
        members = step(
            f"{name}-members", "members", leaving, self, after=[args.objects, args.fleet], sees_last_result=True
        )
        trusting = pulumi.Output.all(args.keys.value, devices).apply(lambda v: TrustRequest(keys=v[0], devices=v[1]))
        trust = step(f"{name}-trust", "trust", trusting, self, after=[members], sees_last_result=True)
        wanted = pulumi.Output.all(args.keys.value, kubeconfig, planes, policy, planned).apply(
            lambda v: DepotRequest(
                keys=v[0],
                kubeconfig=v[1],
                control_planes=v[2],
                recipe=recipe,
                boards=args.release.boards,
                node_selector=v[3].node_selector,
                deltas=args.upgrade.deltas,
            )
        )
        depot = step(f"{name}-depot", "depot", wanted, self, after=[trust, args.release])

        served_at = planes.apply(lambda found: args.fleet.cluster.held_address or found[0].host.address)
        catalog = served_at.apply(lambda address: CatalogSource(url=f"{depot_url(address)}/{names.CATALOG}"))
        if join:
            # The cluster's controller would wait at every turn for a depot that is off, or gone with its stack.
            catalog = depot.stdout.apply(lambda text: CatalogSource(inline=text.strip()))
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": crds.UPGRADE[0],
            "metadata": {"name": title, "namespace": names.NAMESPACE},
            "spec": pulumi.Output.all(policy, catalog).apply(lambda v: applied(replace(v[0], catalog=v[1]))),
        }
        upgrade = KubernetesObject(f"{name}-upgrade", manifest, {}, self, args.objects.adopting_provider, [depot])
        followed = pulumi.Output.all(kubeconfig, upgrade.metadata, unfinished, title).apply(
            lambda v: FollowRequest(
                kubeconfig=v[0],
                upgrade=v[3],
                generation=int(v[1].get("generation", 0)),
                release=recipe.id,
                unfinished_follows=v[2],
            )
        )
        self.release = result(step(f"{name}-follow", "follow", followed, self, after=[upgrade]), Followed).apply(
            self._show_notice
        )

    def _show_notice(self, followed: Followed) -> str:
        if followed.notice:
            pulumi.log.warn(followed.notice, self)
        return followed.release

    def _show_plan(
        self, args: RolloutArgs, members: MembersRequest, keys: StackKeys, spec: UpgradeSpec, title: str
    ) -> _Plan:
        release, recipe = args.release, args.release.recipe
        lines: list[str] = []
        try:
            api = connect(members.kubeconfig)
            nodes, upgrade = _staying(every := api.nodes(), members), _upgrade(api, title)
            leaving = [node for node in every if node not in nodes]
            for line in losses.of_departures(api, leaving, nodes, args.fleet.configs):
                pulumi.log.warn(line, self)
            if upgrade and upgrade.status.reason == "Superseded" and upgrade.spec.desired_version == recipe.id:
                pulumi.log.warn(f"{upgrade.status.message}; delete it to give the nodes back to the stack", self)
            elif lines := preview.told(recipe, nodes, spec, datetime.now(UTC)):
                _require_every_plane(nodes, spec, members.stack_id)
                hops = preview.hops_to(recipe, nodes, spec)
                supply.require_hops(release.supply, hops, nodes)
                etcdcheck.require_ready(api, hops, nodes)
                moving = {hop.node for hop in hops}
                losses.of_manifests(api, keys, [n for n in nodes if n.control_plane and n.name in moving], self)
                if len(nodes) == 1 and (broken := budgets.warning(api, nodes[0])):
                    pulumi.log.warn(broken, self)
                pulumi.log.info("\n".join(lines), self)
        except ApiFailure as failure:
            pulumi.log.warn(f"there is no plan to show, since {failure}; see `monok8s status`", self)
            return _Plan()
        except ConfigError as error:
            raise pulumi.RunError(str(error)) from None
        except Failure as failure:
            raise pulumi.RunError(f"version: {failure}") from None
        return _Plan(upgrade=upgrade, moves_nodes=bool(lines))
