"""The objects as `ctl` makes them, and which of them a booting control plane applies."""

from collections.abc import Sequence

import msgspec

from monok8s.model import crds, names, workloads
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.resources import CatalogSource, UpgradeSpec
from monok8s.model.workloads import Choices, Endpoint, Object

MANAGER = "ctl"
_SAMPLE_VERSION = "v1.34.3"
# Raise it with any change to these objects, other than a new field in a CRD. No release applies over a higher one.
REVISION = 3
REVISION_ANNOTATION = f"{names.GROUP}/revision"
COMPONENTS = {"agent": workloads.agent, "controller": workloads.controller}


def _marked(manifest: Object, component: str) -> Object:
    labels = workloads.labels(component, MANAGER) | manifest["metadata"].get("labels", {})
    marks = {"labels": labels, "annotations": {REVISION_ANNOTATION: str(REVISION)}}
    return manifest | {"metadata": manifest["metadata"] | marks}


def namespace() -> Object:
    manifest = workloads.namespace()
    manifest["metadata"]["labels"] |= workloads.labels("system", MANAGER)
    return manifest


def definitions() -> list[Object]:
    return [_marked(crd, "crds") for crd in crds.definitions()]


def component(name: str, endpoint: Endpoint | None, choices: Choices) -> list[Object]:
    return [_marked(manifest, name) for manifest in COMPONENTS[name](endpoint, MANAGER, choices)]


def _identity(manifest: Object) -> tuple[str, str, str]:
    return manifest["kind"], manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]


def _fields(schema: Object) -> int:
    return sum(1 + _fields(field.get("items", field)) for field in schema.get("properties", {}).values())


def _age(manifest: Object) -> tuple[int, int]:
    """Higher is newer. A CRD never loses a field, so their number orders those of one revision."""
    revision = manifest["metadata"].get("annotations", {}).get(REVISION_ANNOTATION, "")
    versions = manifest.get("spec", {}).get("versions", [])
    fields = sum(_fields(version["schema"]["openAPIV3Schema"]) for version in versions)
    return int(revision) if revision.isdecimal() else 0, fields


def _chosen(name: str, live: Sequence[Object]) -> Choices:
    """What a user has made of the component. It lives where its ClusterRoleBinding says, if a workload is there."""
    own = [found for found in live if found["metadata"]["name"] == f"monok8s-{name}"]
    pods = {
        _identity(found)[1]: found["spec"]["template"]["spec"] for found in own if "template" in found.get("spec", {})
    }
    bound = [subject for found in own if found["kind"] == "ClusterRoleBinding" for subject in found.get("subjects", [])]
    home = next((subject["namespace"] for subject in bound if subject.get("namespace") in pods), names.NAMESPACE)
    if home not in pods:
        return Choices()
    image = next((each["image"] for each in pods[home]["containers"] if each["name"] == name), "")
    secrets = tuple(secret["name"] for secret in pods[home].get("imagePullSecrets", []))
    return Choices(home, "" if image == names.NODE_CONTROL_IMAGE else image, secrets)


def _is_due(group: Sequence[Object], live: Sequence[Object]) -> bool:
    known = {_identity(found): found for found in live}
    pairs = [(ours, known.get(_identity(ours))) for ours in group]
    if any(found and _age(found) > _age(ours) for ours, found in pairs):
        return False
    return any(
        not found or _age(found) < _age(ours) or found.get("subjects") != ours.get("subjects") for ours, found in pairs
    )


def has_stack(live: Sequence[Object]) -> bool:
    return any(found["metadata"].get("labels", {}).get(workloads.MANAGED_BY) == "pulumi" for found in live)


def due(live: Sequence[Object], endpoint: Endpoint) -> list[Object]:
    """Each CRD, and each component as a whole, that is missing or older than ours and in no part newer."""
    groups = [[crd] for crd in definitions()] + [component(name, endpoint, _chosen(name, live)) for name in COMPONENTS]
    return [manifest for group in groups if _is_due(group, live) for manifest in group]


def _sample(kind: str, component: str, namespace: str, spec: Object) -> Object:
    metadata = workloads.metadata(component, MANAGER, namespace) | {"name": "example"}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def sample_config(namespace: str) -> Object:
    return _sample(crds.CONFIG[0], "config", namespace, msgspec.to_builtins(NodeConfig()))


def sample_upgrade(namespace: str, version: str, catalog: str, control_plane: str) -> Object:
    """With no version it is paused, so that applying it unread reboots nothing."""
    host = control_plane or NodeConfig().address
    depot = f"http://{f'[{host}]' if ':' in host else host}:{names.DEPOT_PORT}/{names.CATALOG}"
    spec = UpgradeSpec(desired_version=version or _SAMPLE_VERSION, catalog=CatalogSource(url=catalog or depot))
    shown = {"flashProfile": spec.flash_profile, "maxUnavailable": spec.max_unavailable, "paused": not version}
    return _sample(crds.UPGRADE[0], "upgrade", namespace, msgspec.to_builtins(spec) | shown)
