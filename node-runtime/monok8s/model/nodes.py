"""Nodes, pods and workloads, reduced to what decisions need."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self

from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.model.versions import ReleaseId

Object = Mapping[str, Any]
# Marks an external worker: a stack's node in someone else's cluster. Releases of any age rely on the name.
EXTERNAL_LABEL = f"{names.GROUP}/guest"


def is_ready(resource: Object) -> bool:
    conditions = resource.get("status", {}).get("conditions") or []
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def _release(text: str) -> ReleaseId | None:
    try:
        return ReleaseId.parse(text)
    except Failure:
        return None


class Node(Record, frozen=True, kw_only=True):
    name: str
    labels: dict[str, str] = {}
    # None until the node's first bootstrap has finished.
    release: ReleaseId | None = None
    # Whether that release is 3631a2f.
    is_legacy: bool = False
    slot: str = ""
    inputs: str = ""
    ready: bool = True
    ready_changed: str = ""
    # The kubelet's message on why it is not ready.
    ready_message: str = ""
    cordoned: bool = False
    cordoned_by_us: bool = False
    drained_in_boot: str = ""
    bootstrap_tainted: bool = False
    kubelet_version: str = ""
    kernel_version: str = ""
    boot_id: str = ""
    address: str = ""
    # Every IP address that the kubelet reports.
    addresses: tuple[str, ...] = ()
    pod_range: str = ""
    # Both are empty unless the cluster has IPv6 as its second family.
    pod_range6: str = ""
    address6: str = ""

    @classmethod
    def of(cls, node: Object) -> Self:
        metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
        annotations, info = metadata.get("annotations", {}), status.get("nodeInfo", {})
        addresses = [entry["address"] for entry in status.get("addresses", []) if entry["type"] == "InternalIP"]
        ready: Object = next((c for c in status.get("conditions") or [] if c["type"] == "Ready"), {})
        return cls(
            name=metadata["name"],
            labels=metadata.get("labels", {}),
            release=(release := _release(annotations.get(names.RELEASE_ANNOTATION, ""))),
            is_legacy=release is not None and str(release) != annotations.get(names.AUTHENTICATES_ANNOTATION),
            slot=annotations.get(names.SLOT_ANNOTATION, ""),
            inputs=annotations.get(names.INPUTS_ANNOTATION, ""),
            ready=is_ready(node),
            ready_changed=ready.get("lastTransitionTime") or "",
            ready_message=ready.get("message", ""),
            cordoned=spec.get("unschedulable", False),
            cordoned_by_us=names.CORDON_ANNOTATION in annotations,
            drained_in_boot=annotations.get(names.DRAIN_ANNOTATION, ""),
            bootstrap_tainted=any(taint["key"] == names.BOOTSTRAP_TAINT for taint in spec.get("taints", [])),
            kubelet_version=info.get("kubeletVersion", ""),
            kernel_version=info.get("kernelVersion", ""),
            boot_id=info.get("bootID", ""),
            address=addresses[0] if addresses else "",
            addresses=tuple(entry["address"] for entry in status.get("addresses", []) if entry["type"].endswith("IP")),
            pod_range=spec.get("podCIDR", ""),
            pod_range6=next((subnet for subnet in spec.get("podCIDRs", [])[1:] if ":" in subnet), ""),
            address6=next((address for address in addresses[1:] if ":" in address), ""),
        )

    @property
    def marked(self) -> bool:
        """Whether it has a cordon or a taint that the controller may have to lift."""
        return bool(self.cordoned or self.cordoned_by_us or self.drained_in_boot or self.bootstrap_tainted)

    @property
    def board(self) -> str:
        return self.labels.get(names.BOARD_LABEL, "")

    @property
    def control_plane(self) -> bool:
        return names.CONTROL_PLANE_LABEL in self.labels

    @property
    def managed(self) -> bool:
        return self.labels.get(names.NODE_CONTROL_LABEL) == "true"

    @property
    def external_stack(self) -> str:
        """For an external worker, the id of its stack. Empty for the cluster's own nodes."""
        return self.labels.get(names.STACK_LABEL, "") if EXTERNAL_LABEL in self.labels else ""

    def runs(self, release: ReleaseId) -> bool:
        return self.release == release and self.kubelet_version == str(release.version)


def has_ended(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def images_of(pod: Object) -> list[str]:
    return [container["image"] for container in pod["spec"]["containers"]]


def must_leave(pod: Object) -> bool:
    """Whether a drain evicts the pod. One that nothing would make again stays, and restarts after the reboot."""
    metadata = pod["metadata"]
    owners = {owner["kind"] for owner in metadata.get("ownerReferences", []) if owner.get("controller")}
    ours = metadata["namespace"] == names.NAMESPACE
    return bool(owners - {"DaemonSet", "Node"}) and not ours and not has_ended(pod)


def was_recreated(pod: Object, drain_began: datetime) -> bool:
    """Whether the pod tolerates the cordon and was recreated during the drain, which would then never end."""
    tolerations = pod.get("spec", {}).get("tolerations", [])
    past_cordon = any(
        toleration.get("key", "") in ("", "node.kubernetes.io/unschedulable")
        and toleration.get("effect", "") in ("", "NoSchedule")
        for toleration in tolerations
    )
    began = drain_began.replace(microsecond=0)
    return past_cordon and datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) >= began


def is_rolled_out(workload: Object, spare: int = 0) -> bool:
    """For a DaemonSet, a Deployment or a StatefulSet: every pod is of the current template, and available.

    `spare` of a DaemonSet's pods need not be available.
    """
    status = workload.get("status", {})
    if "desiredNumberScheduled" in status:
        wanted = status["desiredNumberScheduled"]
        done = status.get("updatedNumberScheduled", 0) == wanted and status.get("numberAvailable", 0) >= wanted - spare
    else:
        counts, wanted = ("replicas", "updatedReplicas", "availableReplicas"), workload["spec"].get("replicas", 1)
        done = all(status.get(count, 0) == wanted for count in counts)
    return bool(done and status.get("observedGeneration") == workload["metadata"]["generation"])
