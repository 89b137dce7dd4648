"""Puts on every control plane, or on one external worker, the releases that the rollout will pass through."""

import logging
from functools import partial

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable
from monok8s.model.resources import UpgradeSpec
from monok8s.model.versions import ReleaseId
from monok8s.release.rules.manifest import Catalog
from monok8s_pulumi.build import bundles
from monok8s_pulumi.device import uploads
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.kube import access
from monok8s_pulumi.preview.rollout import upgrades_to
from monok8s_pulumi.steps.requests import RepositoryRequest

log = logging.getLogger(__name__)


def fill(request: RepositoryRequest) -> Catalog:
    """Returns the first repository's catalog, with whole URLs."""
    api = access.connect(request.kubeconfig)
    nodes, progress = once_reachable(lambda: (api.nodes(), api.all_progress()))
    board_of = {node.name: node.board for node in nodes}
    wanted = {(request.recipe.release, board) for board in request.boards}
    spec = UpgradeSpec(desired_version=request.recipe.id, node_selector=request.node_selector)
    upgrades = {(each.source, each.to, board_of[each.node]) for each in upgrades_to(request.recipe, nodes, spec)}
    wanted |= {(release, board) for _, release, board in upgrades}
    in_use = {str(node.release) for node in nodes} | {id_ for p in progress.values() for id_ in p.spec.path}
    addresses = [device.host.address for device in request.control_planes]

    def bundle_of(release: ReleaseId, board: str) -> bundles.Bundle:
        return bundles.ensure(replace(request.recipe, id=str(release)), board, request.keys, addresses)

    for device in request.control_planes:
        client = NodeClient(request.keys, device.host)
        kept = sorted(in_use | {str(release) for release, _ in wanted})
        catalog = once_reachable(partial(client.keep_releases, kept))
        for release, board in sorted(wanted):
            if not any((entry.id, entry.board) == (str(release), board) for entry in catalog.releases):
                bundle = bundle_of(release, board)
                log.info("%s: adding %s to its release repository", device.host.name, release)
                uploads.send_bundle(bundle, client)
        for source, release, board in sorted(upgrades) if request.deltas else ():
            try:
                old, new = (bundle_of(each, board) for each in (source, release))
                uploads.send_patch(old, new, client)
            except Failure as failure:
                log.warning("nodes go from %s to %s without a patch: %s", source, release, failure)
    listed = once_reachable(NodeClient(request.keys, request.control_planes[0].host).catalog)
    base = bundles.repository_url(addresses[0])
    return Catalog(releases=tuple(replace(entry, url=f"{base}/{entry.url}") for entry in listed.releases))
