"""The Rollout component, which shows the upgrade plan and brings every node to the stack's release."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pulumi
from msgspec.structs import replace

from monok8s.addons import registry as addons
from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.cluster.rules import join
from monok8s.kube.api import Api, ApiFailure, ApiUnavailable
from monok8s.model import crds, names, workloads
from monok8s.model.nodes import Node
from monok8s.model.resources import CatalogSource, Upgrade, UpgradeSpec
from monok8s.model.versions import Version
from monok8s_pulumi.build.bundles import repository_url
from monok8s_pulumi.config import ConfigError, UpgradeConfig
from monok8s_pulumi.kube.access import connect
from monok8s_pulumi.preview import etcdcheck, obstacles, policies
from monok8s_pulumi.preview import rollout as preview
from monok8s_pulumi.resources import losses, outputs
from monok8s_pulumi.resources.cluster import Cluster
from monok8s_pulumi.resources.fleet import Fleet
from monok8s_pulumi.resources.keys import Keys
from monok8s_pulumi.resources.objects import ClusterObjects, KubernetesObject
from monok8s_pulumi.resources.release import Release
from monok8s_pulumi.resources.step import result, step
from monok8s_pulumi.resources.survey import Findings, Survey, warn_of_flashes
from monok8s_pulumi.steps import removal
from monok8s_pulumi.steps.external import external_name
from monok8s_pulumi.steps.follow import unfinished_follows
from monok8s_pulumi.steps.requests import (
    Flashed,
    Followed,
    FollowRequest,
    JoinTerms,
    MembersRequest,
    RepositoryRequest,
    TrustRequest,
)
from monok8s_pulumi.workstation.keys import StackKeys

_CANNOT_UPGRADE = (
    "with joinToken alone this stack cannot upgrade its workers or remove their Nodes: each keeps the release that it "
    "was flashed with, whatever `version` and `image` say. Set joinKubeconfig for that"
)


def applied(spec: UpgradeSpec) -> object:
    """The spec for server-side apply, without empty maps: an emptied map becomes a null, which the CRD refuses."""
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


def _read_upgrade(api: Api, name: str) -> Upgrade | None:
    try:
        return api.upgrade(name)
    except ApiFailure as failure:
        # The first update is still creating the CRD. If the CRD was deleted instead, the survey reports that.
        if isinstance(failure, ApiUnavailable) and failure.code:
            return None
        raise


def _for_external_workers(spec: UpgradeSpec, stack_id: str) -> UpgradeSpec:
    labels = spec.node_selector.match_labels | {names.STACK_LABEL: stack_id}
    return replace(spec, node_selector=replace(spec.node_selector, match_labels=labels))


def _addons(fleet: Fleet) -> list[str]:
    with outputs.as_run_error("cluster.addons"):
        return list(addons.read_optional(fleet.cluster.addons))


def _repository_hosts(args: RolloutArgs) -> pulumi.Output[tuple[Flashed, ...]]:
    if not args.fleet.join:
        return args.fleet.control_planes
    return args.fleet.flashed([min(args.fleet.configs, key=lambda name: (name in args.upgrade.skip_while_down, name))])


def _refuse_ahead(terms: JoinTerms, version: Version) -> None:
    """Refuses workers of a newer Kubernetes minor than the external cluster's."""
    # If the API is unavailable the plan warns, and each worker checks again before it joins.
    with outputs.as_run_error("join"), suppress(ApiFailure):
        join.refuse_ahead(version, str(connect(terms.kubeconfig).read("/version").get("gitVersion")))


def _remaining_nodes(nodes: list[Node], members: MembersRequest) -> list[Node]:
    with outputs.as_run_error("devices"):
        removal.require_quorum(nodes, members)
    return [node for node in nodes if not removal.has_left(node, members)]


def _require_control_planes_up(nodes: list[Node], spec: UpgradeSpec, stack_id: str) -> None:
    """Refuses to start while a control plane is down, unless the rollout itself took it down."""
    own = [node for node in nodes if node.labels.get(names.STACK_LABEL) == stack_id and not node.cordoned_by_us]
    if not spec.paused and (down := [name for name, healthy in removal.health_of_planes(own).items() if not healthy]):
        raise Failure(
            f"no upgrade starts while the control plane {' and '.join(down)} is down, since etcd has no other member "
            "to spare. Switch it on, or replace it first"
        )


class Rollout(pulumi.ComponentResource):
    """Removes the Nodes of removed devices, publishes the release, applies the OSUpgrade and waits for it to end."""

    release: pulumi.Output[str]
    """The release that every node was seen to run. It is empty while they differ, and with only a join token."""

    def __init__(self, name: str, args: RolloutArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("monok8s:index:Rollout", name, None, opts)
        self._survey: Survey | None = None
        self.result = pulumi.Output.from_input("")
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
        if unbuilt := sorted(set(_addons(args.fleet)) - set(args.release.recipe.image.addons)):
            raise pulumi.RunError(f"cluster.addons: the release lacks {unbuilt[0]}; add it to its `image.addons`")
        recipe, kubeconfig, hosts = args.release.recipe, args.cluster.kubeconfig, _repository_hosts(args)
        generations = {device: config.generation for device, config in args.fleet.configs.items()}
        keys, devices = args.keys.value, args.fleet.flashed(args.fleet.configs)
        stack_id = keys.apply(lambda value: value.stack_id)
        members = outputs.call(MembersRequest, kubeconfig=kubeconfig, stack_id=stack_id, generations=generations)
        configured = args.upgrade.spec(recipe.id, CatalogSource())
        spec = pulumi.Output.from_input(configured)
        upgrade_name: pulumi.Input[str] = names.STACK_UPGRADE
        skew_checked = None
        if join := args.fleet.join:
            spec = args.cluster.stack_id.apply(lambda own: _for_external_workers(configured, own))
            upgrade_name = args.cluster.stack_id.apply(external_name)
            skew_checked = join.terms.apply(lambda terms: _refuse_ahead(terms, recipe.release.version))
        plan = outputs.call(self._show_plan, args, members, keys, spec, upgrade_name, wait_for=[skew_checked])
        self._survey = Survey(
            fleet=args.fleet, keys=keys, members=members, upgrade=upgrade_name, spec=configured, parent=self
        )
        # After the plan, which may be refused.
        findings = self._survey.before([plan, *args.objects.crds])

        request = outputs.call(
            replace,
            members,
            keys=keys,
            control_planes=args.fleet.control_planes,
            devices=devices,
            repairs=findings.apply(lambda found: found.repairs),
            upgrade=upgrade_name,
        )
        synced = step(
            f"{name}-members", "members", request, self, after=[args.objects, args.fleet], sees_last_result=True
        )
        trusting = outputs.call(TrustRequest, keys=keys, devices=devices)
        trusted = step(f"{name}-trust", "trust", trusting, self, after=[synced], sees_last_result=True)
        publishing = outputs.call(
            RepositoryRequest,
            keys=keys,
            kubeconfig=kubeconfig,
            control_planes=hosts,
            recipe=recipe,
            boards=args.release.boards,
            node_selector=spec.apply(lambda value: value.node_selector),
            deltas=args.upgrade.deltas,
            wait_for=[plan],
        )
        published = step(f"{name}-depot", "depot", publishing, self, after=[trusted, args.release])

        served_at = hosts.apply(lambda found: args.fleet.cluster.held_address or found[0].host.address)
        catalog = served_at.apply(lambda address: CatalogSource(url=f"{repository_url(address)}/{names.CATALOG}"))
        if join:
            # With a URL, the cluster's controller would keep waiting for a repository that is off or destroyed.
            catalog = published.stdout.apply(lambda text: CatalogSource(inline=text.strip()))
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": crds.UPGRADE[0],
            "metadata": {"name": upgrade_name, "namespace": names.NAMESPACE},
            "spec": outputs.call(replace, spec, catalog=catalog).apply(applied),
        }
        provider = args.objects.adopting_provider
        rights = [
            KubernetesObject(f"{name}-health-checks", each, {}, self, provider, [args.objects])
            for each in ([] if join else workloads.readers(check.api_version for check in configured.health_checks))
        ]
        upgrade = KubernetesObject(f"{name}-upgrade", manifest, {}, self, provider, [published, *rights])

        def unfinished(plan: _Plan, findings: Findings) -> int:
            return unfinished_follows(plan.upgrade, recipe.id, nodes_behind=plan.moves_nodes or findings.behind)

        following = outputs.call(
            FollowRequest,
            kubeconfig=kubeconfig,
            upgrade=upgrade_name,
            generation=upgrade.metadata.apply(lambda metadata: int(metadata.get("generation", 0))),
            release=recipe.id,
            unfinished_follows=outputs.call(unfinished, plan, findings),
        )
        followed = step(f"{name}-follow", "follow", following, self, after=[upgrade])
        self.result = followed.stdout
        self.release = result(followed, Followed).apply(self._show_notice)
        self._summarized: pulumi.Output[None] = outputs.call(self._summarize, result(followed, Followed), plan)

    def _summarize(self, followed: Followed, plan: _Plan) -> None:
        # The result of an earlier update stays in the state.
        if followed.summary and plan.moves_nodes and not pulumi.runtime.is_dry_run():
            pulumi.log.info(followed.summary, self)

    def _show_notice(self, followed: Followed) -> str:
        if followed.notice:
            pulumi.log.warn(followed.notice, self)
        return followed.release

    def _show_plan(
        self, args: RolloutArgs, members: MembersRequest, keys: StackKeys, spec: UpgradeSpec, name: str
    ) -> _Plan:
        recipe = args.release.recipe
        lines: list[str] = []
        try:
            api = connect(members.kubeconfig)
            nodes, upgrade = _remaining_nodes(all_nodes := api.nodes(), members), _read_upgrade(api, name)
            leaving = [node for node in all_nodes if node not in nodes]
            for line in losses.removal_warnings(api, leaving, nodes, args.fleet.configs):
                pulumi.log.warn(line, self)
            if upgrade and upgrade.status.reason == "Superseded" and upgrade.spec.desired_version == recipe.id:
                pulumi.log.warn(f"{upgrade.status.message}; delete it to give the nodes back to the stack", self)
            elif lines := preview.describe(recipe, nodes, spec, datetime.now(UTC)):
                _require_control_planes_up(nodes, spec, members.stack_id)
                upgrades = preview.upgrades_to(recipe, nodes, spec)
                args.release.require_bundles(upgrades, nodes)
                etcdcheck.require_ready(api, upgrades, nodes)
                moving = {one.node for one in upgrades}
                losses.warn_of_static_pod_edits(
                    api, keys, [n for n in nodes if n.control_plane and n.name in moving], self
                )
                for line in obstacles.find(api, keys, upgrades, nodes, paused=spec.paused, drain=spec.drain):
                    pulumi.log.warn(line, self)
                # An update ends with what has happened, so it keeps no line that says what will.
                pulumi.log.info("\n".join(lines), self, ephemeral=not pulumi.runtime.is_dry_run())
            if not args.fleet.join and (notice := policies.notice(api, args.fleet.cluster, all_nodes)):
                pulumi.log.warn(notice, self)
        except ApiFailure as failure:
            pulumi.log.warn(f"there is no plan to show, since {failure}; see `monok8s status`", self)
            return _Plan()
        except ConfigError as error:
            raise pulumi.RunError(str(error)) from None
        except Failure as failure:
            raise pulumi.RunError(f"version: {failure}") from None
        return _Plan(upgrade=upgrade, moves_nodes=bool(lines))
