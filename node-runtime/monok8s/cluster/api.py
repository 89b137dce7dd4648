"""The Kubernetes API, as plain objects. This is the only module that knows the client library."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import httpx2
import msgspec
import yaml
from lightkube import ApiError, Client, KubeConfig
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources import core_v1
from lightkube.types import PatchType

from monok8s.host.transfer import Unreachable
from monok8s.model import crds, names
from monok8s.model.errors import Failure
from monok8s.model.nodes import Node, is_rolled_out
from monok8s.model.resources import Progress, ProgressSpec, ProgressStatus, UpgradeStatus

Object = dict[str, Any]
_VERSION = names.API_VERSION.partition("/")[2]
# Generic resources are dicts, and so read whatever an older or newer API server sends.
_UPGRADE = create_namespaced_resource(names.GROUP, _VERSION, *crds.UPGRADE)
_PROGRESS = create_namespaced_resource(names.GROUP, _VERSION, *crds.PROGRESS)
_NODE = create_global_resource("", "v1", "Node", "nodes")
_POD = create_namespaced_resource("", "v1", "Pod", "pods")
_CONFIG_MAP = create_namespaced_resource("", "v1", "ConfigMap", "configmaps")
_ADDONS = {
    "kube-proxy": create_namespaced_resource("apps", "v1", "DaemonSet", "daemonsets"),
    "coredns": create_namespaced_resource("apps", "v1", "Deployment", "deployments"),
}


class ApiFailure(Failure):
    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class ApiAway(ApiFailure, Unreachable):
    """The API is down, or not ready for this request: a new CRD's kind is refused for its first seconds."""


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        details = error.status.details
        causes = [cause.message or "" for cause in (details.causes if details else None) or []]
        code = error.status.code or 500
        kind = ApiAway if code == 429 or code >= 500 else ApiFailure
        raise kind(" ".join([error.status.message or str(error), *causes]), code) from None
    except (httpx2.HTTPError, OSError) as error:
        raise ApiAway(f"the API does not answer ({error or type(error).__name__})") from None


class Api:
    def __init__(self, config: KubeConfig) -> None:
        self._client: Any = Client(config, namespace=names.NAMESPACE, trust_env=False, timeout=httpx2.Timeout(5))

    @classmethod
    def of_pod(cls) -> Self:
        return cls(KubeConfig.from_service_account())

    @classmethod
    def of_kubeconfig(cls, text: str) -> Self:
        return cls(KubeConfig.from_dict(yaml.safe_load(text)))

    def _get(self, resource: object, name: str, namespace: str = names.NAMESPACE) -> Object | None:
        try:
            with _translated():
                return dict(self._client.get(resource, name, namespace=namespace))
        except ApiFailure as failure:
            if failure.code == 404:
                return None
            raise

    def _list(self, resource: object, **filters: object) -> list[Object]:
        with _translated():
            return [dict(item) for item in self._client.list(resource, **filters)]

    def _patch(self, resource: object, name: str, patch: Object) -> None:
        with _translated():
            self._client.patch(resource, name, msgspec.to_builtins(patch), patch_type=PatchType.MERGE)

    def nodes(self) -> list[Node]:
        return [Node.of(node) for node in self._list(_NODE)]

    def set_cordon(self, name: str, *, cordoned: bool) -> None:
        annotations = {names.CORDON_ANNOTATION: "true" if cordoned else None}
        self._patch(_NODE, name, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": cordoned}})

    def cordon_for_good(self, name: str) -> None:
        """Without our mark, so that the controller leaves it."""
        self._patch(_NODE, name, {"spec": {"unschedulable": True}})

    def remove_taint(self, name: str, key: str) -> None:
        for node in self._list(_NODE, fields={"metadata.name": name}):
            taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != key]
            unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
            self._patch(_NODE, name, {"metadata": unchanged, "spec": {"taints": taints}})

    def delete_node(self, name: str) -> None:
        with _translated():
            self._client.delete(_NODE, name)

    def pods_on(self, node: str) -> list[Object]:
        return self._list(_POD, namespace="*", fields={"spec.nodeName": node})

    def evict(self, namespace: str, name: str) -> None:
        eviction = core_v1.Pod.Eviction(metadata=ObjectMeta(name=name, namespace=namespace))
        with _translated():
            self._client.create(eviction, name=name, namespace=namespace)

    def addons_rolled_out(self) -> bool:
        workloads = (self._get(resource, name, "kube-system") for name, resource in _ADDONS.items())
        return all(is_rolled_out(workload) for workload in workloads if workload)

    def config_map(self, name: str) -> dict[str, str] | None:
        found = self._get(_CONFIG_MAP, name)
        return found.get("data", {}) if found else None

    def upgrades(self) -> list[Object]:
        """Oldest first."""
        return sorted(
            self._list(_UPGRADE), key=lambda item: (item["metadata"]["creationTimestamp"], item["metadata"]["name"])
        )

    def set_upgrade_status(self, name: str, status: UpgradeStatus) -> None:
        self._patch(_UPGRADE.Status, name, {"status": status})

    def progress(self, node: str) -> Progress | None:
        found = self._get(_PROGRESS, node)
        return msgspec.convert(found, Progress) if found else None

    def all_progress(self) -> dict[str, Progress]:
        return {item["metadata"]["name"]: msgspec.convert(item, Progress) for item in self._list(_PROGRESS)}

    def create_progress(self, spec: ProgressSpec) -> None:
        with _translated():
            self._client.create(_PROGRESS(metadata=ObjectMeta(name=spec.node_name), spec=msgspec.to_builtins(spec)))

    def set_progress_spec(self, spec: ProgressSpec) -> None:
        fields = msgspec.to_builtins(spec)
        # That one is the operator's.
        del fields["retryNonce"]
        self._patch(_PROGRESS, spec.node_name, {"spec": fields})

    def set_retry_nonce(self, node: str, nonce: str) -> None:
        self._patch(_PROGRESS, node, {"spec": {"retryNonce": nonce}})

    def set_progress_status(self, node: str, status: ProgressStatus) -> None:
        self._patch(_PROGRESS.Status, node, {"status": status})

    def delete_progress(self, node: str) -> None:
        with _translated():
            self._client.delete(_PROGRESS, node)
