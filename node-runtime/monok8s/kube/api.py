"""The Kubernetes API, as plain objects."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from monok8s.base import documents
from monok8s.base.errors import Failure, Unreachable
from monok8s.kube import kubeconfig
from monok8s.kube.access import Access
from monok8s.kube.client import FAULTS, Answer, Stream, Wire
from monok8s.model import crds, names
from monok8s.model.conditions import stamp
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
from monok8s.model.workloads import SERVING_SIGNER

Object = dict[str, Any]
T = TypeVar("T")
_OURS = f"/apis/{names.API_VERSION}"
_PAGE = 250


class Listing(NamedTuple):
    """A collection, or those of its objects that a field selector names."""

    path: str
    fields: str = ""

    def named(self, name: str) -> "Listing":
        return Listing(self.path, f"metadata.name={name}")

    def of(self, name: str) -> str:
        return f"{self.path}/{name}"


NODES = Listing("/api/v1/nodes")
PODS, NAMESPACES = Listing("/api/v1/pods"), Listing("/api/v1/namespaces")
NETWORK_POLICIES = Listing("/apis/networking.k8s.io/v1/networkpolicies")
BUDGETS = Listing("/apis/policy/v1/poddisruptionbudgets")
UPGRADES = Listing(f"{_OURS}/{crds.UPGRADE[1]}")
COREDNS = Listing("/apis/apps/v1/namespaces/kube-system/deployments").named("coredns")
ADDONS = (Listing("/apis/apps/v1/namespaces/kube-system/daemonsets").named("kube-proxy"), COREDNS)
WEBHOOKS = tuple(
    Listing(f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations") for kind in ("validating", "mutating")
)
SERVING_REQUESTS = Listing(
    "/apis/certificates.k8s.io/v1/certificatesigningrequests", f"spec.signerName={SERVING_SIGNER}"
)


def pods_of(node: str) -> Listing:
    return Listing("/api/v1/pods", f"spec.nodeName={node}")


class ApiFailure(Failure):
    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_conflict(self) -> bool:
        return self.code == HTTPStatus.CONFLICT

    @property
    def is_refusal(self) -> bool:
        """Whether an API that works has turned the request down, itself or for an admission webhook."""
        if "webhook" in str(self):
            return self.code is not None
        return self.code in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class ApiUnavailable(ApiFailure, Unreachable):
    """The API is down, or not ready for this request: a new CRD's kind is refused for its first seconds."""


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        raise ApiUnavailable(f"the API does not answer ({str(error) or type(error).__name__})") from None


def _refusal(answer: Answer) -> ApiFailure:
    passing = answer.status == HTTPStatus.TOO_MANY_REQUESTS or answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR
    try:
        status = msgspec.json.decode(answer.body)
        causes = [cause.get("message", "") for cause in (status.get("details") or {}).get("causes") or []]
        message = " ".join([status["message"], *causes])
    except (ValueError, LookupError, TypeError, AttributeError):
        message = answer.body[:200].decode(errors="replace").strip() or f"status {answer.status}"
        # An object that is missing has a message. This is a whole kind that is not served, or not yet.
        passing |= answer.status == HTTPStatus.NOT_FOUND
    return (ApiUnavailable if passing else ApiFailure)(message, answer.status)


def _target(path: str, query: dict[str, str]) -> str:
    given = urlencode({key: value for key, value in query.items() if value})
    return quote(path, safe="/:") + (f"?{given}" if given else "")


def _typed(found: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(found, kind)
    except msgspec.ValidationError as error:
        raise Failure(f"a monok8s object does not fit its CRD ({error}); correct or delete it") from None


def as_progress(found: Object) -> Progress:
    return _typed(found, Progress)


def as_upgrade(found: Object) -> Upgrade:
    return _typed(found, Upgrade)


class Api:
    """A write returns the object as it was stored."""

    def __init__(self, access: Access, namespace: str = names.NAMESPACE) -> None:
        self.namespace, self._wire = namespace, Wire(access)
        self.progresses = self._own(_OURS, crds.PROGRESS[1])
        self.config_maps = self._own("/api/v1", "configmaps")
        self._configs, self._upgrades = self._own(_OURS, crds.CONFIG[1]), self._own(_OURS, crds.UPGRADE[1])
        self._leases = self._own("/apis/coordination.k8s.io/v1", "leases")

    def _own(self, root: str, plural: str) -> Listing:
        return Listing(f"{root}/namespaces/{self.namespace}/{plural}")

    @classmethod
    def of_pod(cls) -> Self:
        return cls(*Access.of_pod())

    @classmethod
    def of_kubeconfig(cls, text: str, namespace: str = names.NAMESPACE) -> Self:
        return cls(Access(kubeconfig.parse(text)), namespace)

    @classmethod
    def of_file(cls, path: Path, namespace: str = names.NAMESPACE) -> Self:
        return cls(Access(kubeconfig.find(path)), namespace)

    def _ask(self, method: str, path: str, body: Object | None = None, form: str = "json", /, **query: str) -> Object:
        with _translated():
            data = None if body is None else msgspec.json.encode(body)
            answer = self._wire.ask(method, _target(path, query), data, f"application/{form}")
        if answer.status >= HTTPStatus.BAD_REQUEST:
            raise _refusal(answer)
        try:
            return msgspec.json.decode(answer.body, type=Object)
        except ValueError:
            raise Failure(f"the answer for {path} is no JSON object; check that this is a Kubernetes API") from None

    def get(self, listing: Listing, name: str) -> Object | None:
        try:
            return self._ask("GET", listing.of(name))
        except ApiFailure as failure:
            if failure.code == HTTPStatus.NOT_FOUND and not isinstance(failure, ApiUnavailable):
                return None
            raise

    def delete(self, listing: Listing, name: str) -> None:
        self._ask("DELETE", listing.of(name))

    def pages(self, listing: Listing) -> Iterator[Object]:
        """All are of one moment, which is no older than the call."""
        query = {"fieldSelector": listing.fields, "limit": str(_PAGE), "continue": ""}
        while True:
            yield (page := self.read(listing.path, **query))
            if not (token := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = token

    def watch(self, listing: Listing, after: str, seconds: int, silence: float) -> Stream:
        """A line of JSON for each change after that resourceVersion."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        query |= {"fieldSelector": listing.fields, "resourceVersion": after}
        with _translated():
            answer = self._wire.stream(_target(listing.path, query), silence)
        if isinstance(answer, Answer):
            raise _refusal(answer)
        return answer

    def items(self, listing: Listing) -> Iterator[Object]:
        return (item for page in self.pages(listing) for item in page["items"] or ())

    def patch(self, path: str, patch: Object) -> Object:
        return self._ask("PATCH", path, patch, "merge-patch+json")

    def read(self, path: str, **query: str) -> Object:
        """Any path, such as /version."""
        return self._ask("GET", path, **query)

    def create(self, manifest: Object) -> Object:
        """One that names no namespace goes into ours."""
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
        self._ask(
            "PATCH", f"{place}/{metadata['name']}", manifest, "apply-patch+yaml", fieldManager=manager, force="true"
        )

    def remove(self, manifest: Object) -> None:
        metadata = manifest["metadata"]
        place = self._collection(manifest["apiVersion"], manifest["kind"], metadata.get("namespace", self.namespace))
        self.delete(Listing(place), metadata["name"])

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
        return [Node.of(node) for node in self.items(NODES)]

    def node_uid(self, name: str) -> str:
        return next((node["metadata"]["uid"] for node in self.items(NODES.named(name))), "")

    def _cordon(self, name: str, mark: str, value: str | None) -> Object:
        patch = {"metadata": {"annotations": {mark: value}}, "spec": {"unschedulable": value is not None}}
        return self.patch(NODES.of(name), patch)

    def set_cordon(self, name: str, *, cordoned: bool) -> Object:
        return self._cordon(name, names.CORDON_ANNOTATION, "true" if cordoned else None)

    def cordon_for_good(self, name: str) -> None:
        """Without our mark, so that the controller leaves it."""
        self.patch(NODES.of(name), {"spec": {"unschedulable": True}})

    def begin_drain(self, name: str, boot_id: str) -> None:
        self._cordon(name, names.DRAIN_ANNOTATION, boot_id)

    def end_drain(self, name: str) -> Object:
        return self._cordon(name, names.DRAIN_ANNOTATION, None)

    def _set_taints(self, node: Object, taints: list[Object]) -> Object:
        unchanged = {"resourceVersion": node["metadata"]["resourceVersion"]}
        return self.patch(NODES.of(node["metadata"]["name"]), {"metadata": unchanged, "spec": {"taints": taints}})

    def change_taints(self, name: str, dropped: list[Object], added: list[Object]) -> None:
        """Others' taints stay. A conflict, if the Node has changed meanwhile."""
        replaced = {(taint["key"], taint["effect"]) for taint in (*dropped, *added)}
        for node in self.items(NODES.named(name)):
            taints = node["spec"].get("taints", [])
            self._set_taints(node, [*(t for t in taints if (t["key"], t["effect"]) not in replaced), *added])

    def remove_taint(self, name: str, key: str) -> Object | None:
        if not (node := next(self.items(NODES.named(name)), None)):
            return None
        return self._set_taints(node, [taint for taint in node["spec"].get("taints", []) if taint["key"] != key])

    def delete_node(self, name: str) -> None:
        self._ask("DELETE", NODES.of(name))

    def pods_on(self, node: str) -> list[Object]:
        return list(self.items(pods_of(node)))

    def pods(self, namespace: str, selector: str) -> list[Object]:
        return list(self.read(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)["items"])

    def server_names(self) -> set[str]:
        with _translated():
            return self._wire.server_names()

    def approve(self, request: Object, reason: str, message: str) -> Object:
        """A conflict, if the CertificateSigningRequest is no longer as it was read."""
        approved = {"type": "Approved", "status": "True", "reason": reason, "message": message}
        path = f"{SERVING_REQUESTS.of(request['metadata']['name'])}/approval"
        return self._ask("PUT", path, request | {"status": {"conditions": [approved]}})

    def evict(self, namespace: str, name: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}}
        self._ask("POST", f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)

    def addons(self) -> list[Object]:
        return [workload for listing in ADDONS for workload in self.items(listing)]

    def lease(self, name: str) -> Object | None:
        return self.get(self._leases, name)

    def put_lease(self, name: str, spec: Object, earlier: Object | None) -> None:
        """A conflict, if it is no longer as it was read."""
        if earlier:
            unchanged = {"resourceVersion": earlier["metadata"]["resourceVersion"]}
            self.patch(self._leases.of(name), {"metadata": unchanged, "spec": spec})
        else:
            self._ask("POST", self._leases.path, {"metadata": {"name": name}, "spec": spec})

    def record_event(self, kind: str, about: Metadata, reason: str, message: str, *, warning: bool) -> None:
        now, subject = stamp(datetime.now(UTC)), {"name": about.name, "namespace": about.namespace, "uid": about.uid}
        event = {
            "metadata": {"generateName": f"{about.name[:200]}-"},
            "involvedObject": {"apiVersion": names.API_VERSION, "kind": kind} | subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "monok8s-controller"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._ask("POST", self._own("/api/v1", "events").path, event)

    def config_map(self, name: str) -> dict[str, str] | None:
        found = self.get(self.config_maps, name)
        if not found:
            return None
        # kubectl puts a file that is not UTF-8, such as one in UTF-16, under binaryData.
        binary = {key: documents.as_text(base64.b64decode(value)) for key, value in found.get("binaryData", {}).items()}
        return {**found.get("data", {}), **binary}

    def put_config_map(self, name: str, labels: dict[str, str], data: dict[str, str], *, exists: bool) -> Object:
        manifest = {"metadata": {"name": name, "labels": labels}, "data": data}
        if exists:
            return self._ask("PUT", self.config_maps.of(name), manifest)
        return self._ask("POST", self.config_maps.path, manifest)

    def node_config(self, node: str) -> Object | None:
        return self.get(self._configs, node)

    def replace_node_config(self, manifest: Object) -> Object:
        """Not a patch, which would keep a label that has left the spec."""
        return self._ask("PUT", self._configs.of(manifest["metadata"]["name"]), manifest)

    def set_node_config_status(self, node: str, status: ConfigStatus) -> None:
        self.patch(f"{self._configs.of(node)}/status", {"status": status})

    def upgrades(self) -> list[Upgrade]:
        return [as_upgrade(found) for found in self.items(UPGRADES)]

    def upgrade(self, name: str) -> Upgrade | None:
        found = self.get(self._upgrades, name)
        return as_upgrade(found) if found else None

    def annotate_upgrade(self, name: str, key: str, value: str) -> None:
        self.patch(self._upgrades.of(name), {"metadata": {"annotations": {key: value}}})

    def set_upgrade_status(self, upgrade: Metadata, status: UpgradeStatus) -> Object:
        path = f"{_OURS}/namespaces/{upgrade.namespace}/{crds.UPGRADE[1]}/{upgrade.name}/status"
        return self.patch(path, {"metadata": {"resourceVersion": upgrade.resource_version}, "status": status})

    def all_progress(self) -> dict[str, Progress]:
        return {found["metadata"]["name"]: as_progress(found) for found in self.items(self.progresses)}

    def create_progress(self, spec: ProgressSpec) -> Object:
        manifest = {"apiVersion": names.API_VERSION, "kind": crds.PROGRESS[0], "metadata": {"name": spec.node_name}}
        return self._ask("POST", self.progresses.path, {**manifest, "spec": spec})

    def set_progress_spec(self, spec: ProgressSpec, resource_version: str) -> Object:
        """A conflict, if it is no longer as it was read. That also stops a controller that has lost its lease."""
        patch = {"metadata": {"resourceVersion": resource_version}, "spec": spec}
        return self.patch(self.progresses.of(spec.node_name), patch)

    def set_retry_nonce(self, node: str, nonce: str) -> None:
        self.patch(self.progresses.of(node), {"spec": {"retryNonce": nonce}})

    def set_progress_status(self, node: str, status: ProgressStatus) -> Object:
        return self.patch(f"{self.progresses.of(node)}/status", {"status": status})

    def delete_progress(self, node: str) -> None:
        self._ask("DELETE", self.progresses.of(node))
