"""The CRDs, the agent and the controller in someone else's cluster, where they may have an owner already."""

import logging
from typing import Any

from monok8s.base.retry import wait
from monok8s.kube.api import Api, ApiFailure
from monok8s.model import crds, workloads
from monok8s_pulumi.steps.requests import ObjectsRequest
from monok8s_pulumi.workstation import kubeconfig

log = logging.getLogger(__name__)
Object = dict[str, Any]
_SERVED_TIME = 60


def guest_name(stack_id: str) -> str:
    """What a stack goes by in someone else's cluster: as the owner of objects, and as its OSUpgrade's name."""
    return f"monok8s-{stack_id}"


def groups(endpoint: str, stack_id: str) -> list[list[Object]]:
    """Each group has one owner."""
    host, _, port = endpoint.rpartition(":")
    owner = guest_name(stack_id)
    for crd in (definitions := crds.definitions()):
        crd["metadata"]["labels"] = crd["metadata"].get("labels", {}) | {workloads.MANAGED_BY: owner}
    parts = [make((host, port), owner) for make in (workloads.agent, workloads.controller)]
    return [*([crd] for crd in definitions), *parts]


def _live(api: Api, manifest: Object) -> Object | None:
    metadata = manifest["metadata"]
    found = api.objects(manifest["apiVersion"], manifest["kind"], metadata.get("namespace", ""), metadata["name"], "")
    return found[0] if found else None


def _put(api: Api, manifest: Object) -> None:
    """A controller may write the status between our read and our write."""
    while True:
        try:
            if live := _live(api, manifest):
                api.update(manifest | {"metadata": live["metadata"] | manifest["metadata"]})
            else:
                api.create(manifest)
            return
        except ApiFailure as failure:
            if not failure.is_conflict:
                raise


def _unserved(api: Api) -> None:
    """Raises until the API serves the kinds that the rollout reads."""
    api.upgrades()
    api.all_progress()


def _install(api: Api, request: ObjectsRequest) -> None:
    if not _live(api, workloads.namespace()):
        api.create(workloads.namespace())
    for group in request.groups:
        found = filter(None, (_live(api, manifest) for manifest in group))
        owners = {live["metadata"].get("labels", {}).get(workloads.MANAGED_BY) for live in found}
        if owners - {guest_name(request.stack_id)}:
            log.info("%s is there already, and is left to its owner", group[-1]["metadata"]["name"])
            continue
        for manifest in group:
            _put(api, manifest)
    wait(lambda: _unserved(api), _SERVED_TIME, quiet=True)


def install(request: ObjectsRequest) -> None:
    try:
        _install(kubeconfig.connect(request.kubeconfig), request)
    except ApiFailure as failure:
        raise kubeconfig.of_join(failure) from None
