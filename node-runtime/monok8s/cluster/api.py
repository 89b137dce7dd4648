"""The Kubernetes API, as plain objects. This is the only module that knows the client library."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx2
import msgspec
import yaml
from lightkube import ApiError, Client, ConfigError, KubeConfig
from lightkube.config import client_adapter
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources import core_v1
from lightkube.types import PatchType

from monok8s.host.transfer import Unreachable
from monok8s.model import crds, documents, names
from monok8s.model.conditions import stamp
from monok8s.model.errors import Failure
from monok8s.model.nodes import Node
from monok8s.model.resources import (
    ConfigStatus,
    Metadata,
    Progress,
    ProgressSpec,
    ProgressStatus,
    Upgrade,
    UpgradeStatus,
)

Object = dict[str, Any]
T = TypeVar("T")
_VERSION = names.API_VERSION.partition("/")[2]
_TIMEOUT = httpx2.Timeout(5)
# Generic resources are dicts, and so read whatever an older or newer API server sends.
_UPGRADE = create_namespaced_resource(names.GROUP, _VERSION, *crds.UPGRADE)
_PROGRESS = create_namespaced_resource(names.GROUP, _VERSION, *crds.PROGRESS)
_CONFIG = create_namespaced_resource(names.GROUP, _VERSION, *crds.CONFIG)
_NODE = create_global_resource("", "v1", "Node", "nodes")
_POD = create_namespaced_resource("", "v1", "Pod", "pods")
_CONFIG_MAP = create_namespaced_resource("", "v1", "ConfigMap", "configmaps")
_EVENT = create_namespaced_resource("", "v1", "Event", "events")
_LEASE = create_namespaced_resource("coordination.k8s.io", "v1", "Lease", "leases")
_ADDONS = {
    "kube-proxy": create_namespaced_resource("apps", "v1", "DaemonSet", "daemonsets"),
    "coredns": create_namespaced_resource("apps", "v1", "Deployment", "deployments"),
}


class ApiFailure(Failure):
    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_conflict(self) -> bool:
        return self.code == HTTPStatus.CONFLICT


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


def _typed(found: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(found, kind)
    except msgspec.ValidationError as error:
        raise Failure(f"a monok8s object does not fit its CRD ({error}); correct or delete it") from None


class Api:
    def __init__(self, config: KubeConfig, namespace: str = names.NAMESPACE) -> None:
        self.namespace = namespace
        self._client: Any = Client(config, namespace=namespace, trust_env=False, timeout=_TIMEOUT)
        # lightkube has no discovery, which a kind that is known only by its name needs.
        self._http = client_adapter.Client(self._client.config, client_adapter.ConnectionParams(_TIMEOUT, False))

    @classmethod
    def of_pod(cls) -> Self:
        try:
            config = KubeConfig.from_service_account()
        except ConfigError:
            raise Failure("this pod has no service account's token; make it with `ctl create`") from None
        return cls(config, config.contexts[config.current_context or ""].namespace or names.NAMESPACE)

    @classmethod
    def of_kubeconfig(cls, text: str, namespace: str = names.NAMESPACE) -> Self:
        return cls(KubeConfig.from_dict(yaml.safe_load(text)), namespace)

    @classmethod
    def of_file(cls, path: Path, namespace: str = names.NAMESPACE) -> Self:
        try:
            with path.expanduser().open("rb") as stream:
                document = documents.from_yaml(stream.read(documents.MAX_YAML + 1), str(path))
            return cls(KubeConfig.from_dict(document, fname=path.expanduser()), namespace)
        except (ConfigError, OSError, ValueError, LookupError, TypeError, AttributeError):
            # The cause could quote a key.
            raise Failure(f"{path} is missing, or is not a kubeconfig with a current context") from None

    def _get(self, resource: object, name: str) -> Object | None:
        try:
            with _translated():
                return dict(self._client.get(resource, name))
        except ApiFailure as failure:
            if failure.code == 404:
                return None
            raise

    def _list(self, resource: object, **filters: object) -> list[Object]:
        with _translated():
            return [dict(item) for item in self._client.list(resource, **filters)]

    def _patch(self, resource: object, name: str, patch: Object, namespace: str | None = None) -> None:
        body = msgspec.to_builtins(patch)
        with _translated():
            self._client.patch(resource, name, body, namespace=namespace, patch_type=PatchType.MERGE)

    def _ask(self, method: str, path: str, body: Object | None = None, **query: str) -> Object:
        with _translated():
            headers = {"Content-Type": "application/apply-patch+yaml"} if method == "PATCH" else {}
            response = self._http.request(method, path, params=query, json=msgspec.to_builtins(body), headers=headers)
            if response.is_error:
                raise ApiError(request=response.request, response=response)
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise Failure(f"the answer for {path} is no JSON object; check that this is a Kubernetes API") from None

    def read(self, path: str, **query: str) -> Object:
        """Any path, such as /version."""
        return self._ask("GET", path, None, **query)

    def create(self, manifest: Object) -> Object:
        """Returns the object as it was stored. One that names no namespace goes into ours."""
        namespace = manifest["metadata"].get("namespace", self.namespace)
        return self._ask("POST", self._collection(manifest["apiVersion"], manifest["kind"], namespace), manifest)

    def update(self, manifest: Object) -> Object:
        """A conflict, if the object no longer has the manifest's resourceVersion."""
        metadata = manifest["metadata"]
        place = self._collection(manifest["apiVersion"], manifest["kind"], metadata.get("namespace", self.namespace))
        return self._ask("PUT", f"{place}/{metadata['name']}", manifest)

    def apply(self, manifest: Object, manager: str) -> None:
        """On the server's side, and over any other manager's fields."""
        metadata = manifest["metadata"]
        place = self._collection(manifest["apiVersion"], manifest["kind"], metadata.get("namespace", self.namespace))
        self._ask("PATCH", f"{place}/{metadata['name']}", manifest, fieldManager=manager, force="true")

    def _collection(self, api_version: str, kind: str, namespace: str) -> str:
        root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        try:
            served = self.read(root)["resources"]
        except ApiFailure as failure:
            if failure.code != HTTPStatus.NOT_FOUND:
                raise
            served = []
        resource = next((item for item in served if item["kind"] == kind and "/" not in item["name"]), None)
        if not resource:
            raise ApiFailure(f"the cluster has no kind {kind} in {api_version}", HTTPStatus.NOT_FOUND)
        place = f"{root}/namespaces/{namespace}" if resource["namespaced"] else root
        return f"{place}/{resource['name']}"

    def objects(self, api_version: str, kind: str, namespace: str, name: str, selector: str) -> list[Object]:
        path = self._collection(api_version, kind, namespace)
        named = f"metadata.name={name}" if name else ""
        return list(self.read(path, fieldSelector=named, labelSelector=selector)["items"])

    def nodes(self) -> list[Node]:
        return [Node.of(node) for node in self._list(_NODE)]

    def node_uid(self, name: str) -> str:
        return next((node["metadata"]["uid"] for node in self._list(_NODE, fields={"metadata.name": name})), "")

    def set_cordon(self, name: str, *, cordoned: bool) -> None:
        annotations = {names.CORDON_ANNOTATION: "true" if cordoned else None}
        self._patch(_NODE, name, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": cordoned}})

    def cordon_for_good(self, name: str) -> None:
        """Without our mark, so that the controller leaves it."""
        self._patch(_NODE, name, {"spec": {"unschedulable": True}})

    def begin_drain(self, name: str, boot_id: str) -> None:
        annotations = {names.DRAIN_ANNOTATION: boot_id}
        self._patch(_NODE, name, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}})

    def end_drain(self, name: str) -> None:
        annotations = {names.DRAIN_ANNOTATION: None}
        self._patch(_NODE, name, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": False}})

    def change_taints(self, name: str, dropped: list[Object], added: list[Object]) -> None:
        """Others' taints stay. A conflict, if the Node has changed meanwhile."""
        replaced = {(taint["key"], taint["effect"]) for taint in (*dropped, *added)}
        for node in self._list(_NODE, fields={"metadata.name": name}):
            kept = [
                taint for taint in node["spec"].get("taints", []) if (taint["key"], taint["effect"]) not in replaced
            ]
            unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
            self._patch(_NODE, name, {"metadata": unchanged, "spec": {"taints": [*kept, *added]}})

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

    def addons(self) -> list[Object]:
        found = (self._list(kind, namespace="kube-system", fields={"metadata.name": n}) for n, kind in _ADDONS.items())
        return [workload for workloads in found for workload in workloads]

    def lease(self, name: str) -> Object | None:
        return self._get(_LEASE, name)

    def put_lease(self, name: str, spec: Object, earlier: Object | None) -> None:
        """A conflict, if it is no longer as it was read."""
        if earlier:
            unchanged = {"resourceVersion": earlier["metadata"]["resourceVersion"]}
            self._patch(_LEASE, name, {"metadata": unchanged, "spec": spec})
            return
        with _translated():
            self._client.create(_LEASE(metadata=ObjectMeta(name=name), spec=spec))

    def record_event(self, kind: str, about: Metadata, reason: str, message: str, *, warning: bool) -> None:
        now, subject = stamp(datetime.now(UTC)), {"name": about.name, "namespace": about.namespace, "uid": about.uid}
        event = _EVENT(
            metadata=ObjectMeta(generateName=f"{about.name[:200]}-"),
            involvedObject={"apiVersion": names.API_VERSION, "kind": kind} | subject,
            type="Warning" if warning else "Normal",
            reason=reason,
            message=message[:1000],
            source={"component": "monok8s-controller"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        with _translated():
            self._client.create(event)

    def config_map(self, name: str) -> dict[str, str] | None:
        found = self._get(_CONFIG_MAP, name)
        if not found:
            return None
        # kubectl puts a file that is not UTF-8, such as one in UTF-16, under binaryData.
        binary = {key: documents.as_text(base64.b64decode(value)) for key, value in found.get("binaryData", {}).items()}
        return {**found.get("data", {}), **binary}

    def node_config(self, node: str) -> Object | None:
        return self._get(_CONFIG, node)

    def replace_node_config(self, manifest: Object) -> Object:
        """Not a patch, which would keep a label that has left the spec."""
        place = f"/apis/{names.API_VERSION}/namespaces/{self.namespace}/{crds.CONFIG[1]}"
        return self._ask("PUT", f"{place}/{manifest['metadata']['name']}", manifest)

    def set_node_config_status(self, node: str, status: ConfigStatus) -> None:
        self._patch(_CONFIG.Status, node, {"status": status})

    def upgrades(self) -> list[Upgrade]:
        return _typed(self._list(_UPGRADE, namespace="*"), list[Upgrade])

    def upgrade(self, name: str) -> Upgrade | None:
        found = self._get(_UPGRADE, name)
        return _typed(found, Upgrade) if found else None

    def annotate_upgrade(self, name: str, key: str, value: str) -> None:
        self._patch(_UPGRADE, name, {"metadata": {"annotations": {key: value}}})

    def set_upgrade_status(self, upgrade: Metadata, status: UpgradeStatus) -> None:
        unchanged = {"resourceVersion": upgrade.resource_version}
        self._patch(_UPGRADE.Status, upgrade.name, {"metadata": unchanged, "status": status}, upgrade.namespace)

    def progress(self, node: str) -> Progress | None:
        found = self._get(_PROGRESS, node)
        return _typed(found, Progress) if found else None

    def all_progress(self) -> dict[str, Progress]:
        return {item["metadata"]["name"]: _typed(item, Progress) for item in self._list(_PROGRESS)}

    def create_progress(self, spec: ProgressSpec) -> None:
        with _translated():
            self._client.create(_PROGRESS(metadata=ObjectMeta(name=spec.node_name), spec=msgspec.to_builtins(spec)))

    def set_progress_spec(self, spec: ProgressSpec, resource_version: str) -> None:
        """A conflict, if it is no longer as it was read. That also stops a controller that has lost its lease."""
        self._patch(_PROGRESS, spec.node_name, {"metadata": {"resourceVersion": resource_version}, "spec": spec})

    def set_retry_nonce(self, node: str, nonce: str) -> None:
        self._patch(_PROGRESS, node, {"spec": {"retryNonce": nonce}})

    def set_progress_status(self, node: str, status: ProgressStatus) -> None:
        self._patch(_PROGRESS.Status, node, {"status": status})

    def delete_progress(self, node: str) -> None:
        with _translated():
            self._client.delete(_PROGRESS, node)
