"""Joins workers to someone else's cluster, and installs the CRDs, the agent and the controller there."""

import logging
from datetime import UTC, datetime, timedelta
from typing import Any

from monok8s.base import files
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.retry import once_reachable, wait
from monok8s.cluster.rules import cni
from monok8s.cluster.rules.membership import Enrolment
from monok8s.kube.api import Api, ApiFailure, Object
from monok8s.model import crds, names, workloads
from monok8s.model.nodes import Node, images_of, is_ready
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.kube import access, removednodes, tokens
from monok8s_pulumi.steps.requests import ExternalJoinRequest, Flashed, ObjectsRequest
from monok8s_pulumi.workstation import cache

log = logging.getLogger(__name__)
_TOKEN_LIFE = timedelta(minutes=30)
_READY_TIME = 300
_SERVED_TIME = 60


def _from_cluster(request: ExternalJoinRequest, name: str) -> Enrolment:
    terms, api = request.terms, access.connect(request.terms.kubeconfig)
    if not (info := tokens.cluster_info(api)):
        raise Failure("the cluster has no kube-public/cluster-info; workers can join only one that kubeadm made")
    # An earlier generation's Node would make kubeadm refuse the name.
    if any(node.name == name and node.external_stack == request.keys.stack_id for node in api.nodes()):
        api.delete_node(name)
    removednodes.let_in(api, name)
    token = tokens.new_token()
    tokens.create(api, token, datetime.now(UTC) + _TOKEN_LIFE, f"For {name}, by a monok8s stack.")
    ca_hash = terms.ca_cert_hash or next(iter(info.authorities))
    return Enrolment(endpoint=terms.endpoint, token=token.text, ca_cert_hash=ca_hash)


def _enrolment(request: ExternalJoinRequest, name: str) -> Enrolment:
    terms = request.terms
    if not terms.kubeconfig:
        return Enrolment(endpoint=terms.endpoint, token=terms.token, ca_cert_hash=terms.ca_cert_hash)
    try:
        return _from_cluster(request, name)
    except ApiFailure as failure:
        raise access.of_join(failure) from None


def _unpulled(pod: dict[str, Any]) -> bool:
    states = (container["state"].get("waiting", {}) for container in pod["status"].get("containerStatuses", []))
    return any(state.get("reason") in ("ErrImagePull", "ImagePullBackOff") for state in states)


def _wait_until_working(client: NodeClient) -> None:
    """Asks the worker itself, since the stack may hold only a token."""
    name = client.name

    def missing() -> str | None:
        node = Node.of(client.api_get(f"/api/v1/nodes/{name}"))
        if node.bootstrap_tainted:
            return f"the cluster's monok8s controller has not taken the taint {names.BOOTSTRAP_TAINT} off {name}"
        if cni.awaits_user(node):
            log.info("%s has joined, and turns Ready once the cluster's pod network has taken it on", name)
            return None
        if not node.ready:
            return f"{name} has joined, and is not Ready"
        pods = client.api_get(f"/api/v1/pods?fieldSelector=spec.nodeName={name}")["items"]
        late = [
            p for p in pods if p["metadata"]["name"].startswith(("kube-proxy-", "monok8s-agent-")) and not is_ready(p)
        ]
        if starting := [pod["metadata"]["name"] for pod in late if not _unpulled(pod)]:
            return f"{name} has joined, and {', '.join(starting)} is not Ready"
        for image in (image for pod in late for image in images_of(pod)):
            log.warning(
                "warning: %s cannot pull %s, and reaches no Service until it has it; give it a route to that "
                "registry, list the image in `image.preload`, or use the cluster's own version",
                name,
                image,
            )
        return None

    wait(missing, _READY_TIME, interval=1)


def _join(request: ExternalJoinRequest, device: Flashed) -> None:
    client = NodeClient(request.keys, device.host)
    status = once_reachable(client.status)
    enrolment = Enrolment() if status.member and not status.retired else _enrolment(request, device.host.name)
    if status.retired:
        client.abandon()
    client.enrol(enrolment)
    _wait_until_working(client)


def join_worker(request: ExternalJoinRequest) -> None:
    for device in request.workers:
        _join(request, device)


def _members(request: ExternalJoinRequest) -> dict[Flashed, bool]:
    """Of the workers that answer, up to the first member."""
    found, absence = {}, Unreachable()
    for device in request.workers:
        try:
            status = NodeClient(request.keys, device.host).status()
            found[device] = status.member and not status.retired
        except Unreachable as fault:
            absence = fault
        if found.get(device):
            break
    if not found:
        raise absence
    return found


def _require_node(request: ExternalJoinRequest, name: str) -> None:
    try:
        nodes = access.connect(request.terms.kubeconfig).nodes()
    except ApiFailure as failure:
        raise access.of_join(failure) from None
    if not any(node.external_stack == request.keys.stack_id for node in nodes):
        raise Failure(
            f"{name} has joined a cluster, and that of joinKubeconfig has no Node of this stack; give that cluster's "
            f"kubeconfig, or raise devices.{name}.generation to flash it anew"
        )


def join_cluster(request: ExternalJoinRequest) -> str:
    """Joins one worker, for a controller to run on, unless one is a member. Returns the kubeconfig, if any."""
    members = once_reachable(lambda: _members(request))
    if not members[device := max(members, key=lambda device: members[device])]:
        _join(request, device)
    if request.terms.kubeconfig:
        _require_node(request, device.host.name)
        files.write(cache.kubeconfig(request.stack), request.terms.kubeconfig, 0o600)
    return request.terms.kubeconfig


def external_name(stack_id: str) -> str:
    """What a stack goes by in someone else's cluster: as the owner of objects, and as its OSUpgrade's name."""
    return f"monok8s-{stack_id}"


def object_groups(endpoint: str, stack_id: str) -> list[list[Object]]:
    """The objects to install, in groups that each have one owner, who may be someone else."""
    host, _, port = endpoint.rpartition(":")
    owner = external_name(stack_id)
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
        if owners - {external_name(request.stack_id)}:
            log.info("%s is there already, and is left to its owner", group[-1]["metadata"]["name"])
            continue
        for manifest in group:
            _put(api, manifest)
    wait(lambda: _unserved(api), _SERVED_TIME, quiet=True)


def install_objects(request: ObjectsRequest) -> None:
    try:
        _install(access.connect(request.kubeconfig), request)
    except ApiFailure as failure:
        raise access.of_join(failure) from None
