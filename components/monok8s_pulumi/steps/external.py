"""Joins workers to someone else's cluster. A worker is asked about itself, since the stack may hold only a token."""

import logging
from datetime import UTC, datetime, timedelta
from typing import Any

from monok8s.base import files
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.retry import once_reachable, wait
from monok8s.cluster.rules import cni
from monok8s.cluster.rules.membership import Enrolment
from monok8s.kube.api import ApiFailure
from monok8s.model import names
from monok8s.model.nodes import Node, images_of, is_ready
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.kube import removednodes, tokens
from monok8s_pulumi.steps.requests import Flashed, GuestRequest
from monok8s_pulumi.workstation import cache, kubeconfig

log = logging.getLogger(__name__)
_TOKEN_LIFE = timedelta(minutes=30)
_READY_TIME = 300


def _from_cluster(request: GuestRequest, name: str) -> Enrolment:
    terms, api = request.terms, kubeconfig.connect(request.terms.kubeconfig)
    if not (info := tokens.cluster_info(api)):
        raise Failure("the cluster has no kube-public/cluster-info; workers can join only one that kubeadm made")
    # An earlier generation's Node would make kubeadm refuse the name.
    if any(node.name == name and node.guest_of == request.keys.stack_id for node in api.nodes()):
        api.delete_node(name)
    removednodes.let_in(api, name)
    token = tokens.new_token()
    tokens.create(api, token, datetime.now(UTC) + _TOKEN_LIFE, f"For {name}, by a monok8s stack.")
    ca_hash = terms.ca_cert_hash or next(iter(info.authorities))
    return Enrolment(endpoint=terms.endpoint, token=token.text, ca_cert_hash=ca_hash)


def _enrolment(request: GuestRequest, name: str) -> Enrolment:
    terms = request.terms
    if not terms.kubeconfig:
        return Enrolment(endpoint=terms.endpoint, token=terms.token, ca_cert_hash=terms.ca_cert_hash)
    try:
        return _from_cluster(request, name)
    except ApiFailure as failure:
        raise kubeconfig.of_join(failure) from None


def _unpulled(pod: dict[str, Any]) -> bool:
    states = (container["state"].get("waiting", {}) for container in pod["status"].get("containerStatuses", []))
    return any(state.get("reason") in ("ErrImagePull", "ImagePullBackOff") for state in states)


def _wait_until_working(client: NodeClient) -> None:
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


def _join(request: GuestRequest, device: Flashed) -> None:
    client = NodeClient(request.keys, device.host)
    status = once_reachable(client.status)
    enrolment = Enrolment() if status.member and not status.retired else _enrolment(request, device.host.name)
    if status.retired:
        client.abandon()
    client.enrol(enrolment)
    _wait_until_working(client)


def join_worker(request: GuestRequest) -> None:
    for device in request.workers:
        _join(request, device)


def _members(request: GuestRequest) -> dict[Flashed, bool]:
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


def _require_node(request: GuestRequest, name: str) -> None:
    try:
        nodes = kubeconfig.connect(request.terms.kubeconfig).nodes()
    except ApiFailure as failure:
        raise kubeconfig.of_join(failure) from None
    if not any(node.guest_of == request.keys.stack_id for node in nodes):
        raise Failure(
            f"{name} has joined a cluster, and that of joinKubeconfig has no Node of this stack; give that cluster's "
            f"kubeconfig, or raise devices.{name}.generation to flash it anew"
        )


def join_cluster(request: GuestRequest) -> str:
    """Joins one worker, for a controller to run on, unless one is a member. Returns the kubeconfig, if any."""
    members = once_reachable(lambda: _members(request))
    if not members[device := max(members, key=lambda device: members[device])]:
        _join(request, device)
    if request.terms.kubeconfig:
        _require_node(request, device.host.name)
        files.write(cache.kubeconfig(request.stack), request.terms.kubeconfig, 0o600)
    return request.terms.kubeconfig
