"""Forms the cluster, and joins devices to it."""

import logging
import os
from functools import partial

from monok8s.base import files
from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable, wait
from monok8s.cluster.rules import cni
from monok8s.cluster.rules.membership import Enrolment
from monok8s.kube.api import Api
from monok8s.model import names
from monok8s.model.nodes import Node, images_of, is_ready
from monok8s.model.versions import ReleaseId
from monok8s.observe.status import DeviceStatus
from monok8s.upgrade.rules import selection
from monok8s_pulumi.device import controlplanes
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import ClusterRequest, JoinRequest
from monok8s_pulumi.workstation import cache

log = logging.getLogger(__name__)
_READY_TIME = 600
CONTROL_PLANE = {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"}


def find_node(api: Api, name: str) -> Node | None:
    return next((node for node in api.nodes() if node.name == name), None)


def wait_until_working(api: Api, name: str, daemons: set[str], *, first: bool = False) -> None:
    """The first node is up before any object is installed, the pod network's too."""
    excused = cni.awaits_network if first else cni.awaits_user

    def missing() -> str | None:
        node = find_node(api, name)
        if not node or not (node.ready or excused(node)) or node.bootstrap_tainted:
            return f"{name} is not Ready"
        pods = [pod for pod in api.pods_on(name) if pod["metadata"]["namespace"] in ("kube-system", names.NAMESPACE)]
        ready = {pod["metadata"]["name"] for pod in pods if is_ready(pod)}
        late = sorted(daemon for daemon in daemons if not any(pod.startswith(f"{daemon}-") for pod in ready))
        # The user may have deleted it, for a pod network that does its work.
        if "kube-proxy" in late and "kube-proxy" not in [addon["metadata"]["name"] for addon in api.addons()]:
            late.remove("kube-proxy")
        return f"{name} has no ready {', '.join(late)}" if late else None

    wait(missing, _READY_TIME)


def cluster(request: ClusterRequest) -> str:
    """Returns the kubeconfig."""
    clients = [NodeClient(request.keys, device.host) for device in request.control_planes]
    # Every control plane must answer, or the one that is unavailable could be the one that holds the cluster.
    holders = [client for client in clients if once_reachable(client.status).member]
    if not holders and os.environ.get(PREVIOUS_OUTPUT):
        raise Failure(controlplanes.NO_HOLDER)
    client = (holders or clients)[0]
    client.enrol(Enrolment())
    admin = client.admin_kubeconfig()
    wait_until_working(Api.of_kubeconfig(admin), client.name, CONTROL_PLANE, first=True)
    files.write(cache.kubeconfig(request.stack), admin, 0o600)
    return admin


def _refuse_ahead(api: Api, name: str, release: ReleaseId) -> None:
    """A rollout that is held, or leaves nodes out, lets the stack go on before the cluster has moved."""
    version, later = release.version, "run `pulumi up` again once the rollout has moved"
    nodes, upgrades, addons = once_reachable(lambda: (api.nodes(), api.upgrades(), api.addons()))
    for node in nodes:
        if node.control_plane and node.release and node.release.version.series < version.series:
            raise Failure(
                f"{name} holds {version} and cannot join ahead of the control plane {node.name}, which runs "
                f"{node.release.version}; {later} that one"
            )
    # A device of another release than the rollout's catches up once it has joined.
    own = [upgrade.spec for upgrade in upgrades if not selection.selected_external_stack(upgrade.spec, nodes)]
    if any(spec.desired_version == str(release) for spec in own):
        for image in (image for addon in addons for image in images_of(addon["spec"]["template"])):
            if "/kube-proxy:" in image and not image.endswith(f":{version}"):
                raise Failure(
                    f"{name} holds {version} and lacks {image}, which the cluster still runs; {later} every node"
                )


def _clear_way(request: JoinRequest, client: NodeClient, status: DeviceStatus) -> None:
    """Of a device that was removed and is listed again, or a control plane whose last join did not finish."""
    control_plane = request.device.role == "control-plane"
    if control_plane:
        hosts = [device.host for device in request.control_planes]
        once_reachable(lambda: controlplanes.remove_member(request.keys, hosts, client.host))
    if status.retired or (control_plane and status.attempted):
        client.abandon()


def join(request: JoinRequest) -> None:
    client, enrolment = NodeClient(request.keys, request.device.host), Enrolment()
    api, name = Api.of_kubeconfig(request.kubeconfig), client.name
    control_plane = request.device.role == "control-plane"
    status = once_reachable(client.status)
    # With its Node, one that has lost etcd's data replaces its member by itself.
    forgotten = status.etcd_lost and name not in [node.name for node in once_reachable(api.nodes)]
    if not status.member or status.retired or forgotten:
        _refuse_ahead(api, name, ReleaseId.parse(status.release))
        _clear_way(request, client, status)
        hosts = [device.host for device in request.control_planes]
        invite = partial(NodeClient.invite, control_plane=control_plane)
        enrolment = once_reachable(lambda: controlplanes.ask_any(request.keys, hosts, invite))
    client.enrol(enrolment)
    if status.etcd_lost:
        # Its Node and its pods may still seem ready.
        wait(lambda: client.status().etcd_lost, _READY_TIME, interval=2, quiet=True)
    wait_until_working(api, name, {"kube-proxy", "monok8s-agent"} | (CONTROL_PLANE if control_plane else set()))
