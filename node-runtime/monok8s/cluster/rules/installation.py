"""Builds the objects that `ctl create` prints, and chooses which of them a booting control plane applies."""

from collections.abc import Sequence

import msgspec

from monok8s.model import crds, names, workloads
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.resources import CatalogSource, UpgradeSpec
from monok8s.model.workloads import Choices, Endpoint, Object

MANAGER = "ctl"
_SAMPLE_VERSION = "v1.34.3"
# Raise it with any change to these objects, other than a new field in a CRD. No release applies over a higher one.
REVISION = 4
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


def _revision(manifest: Object) -> tuple[int, int]:
    """A sort key, higher for newer. A CRD never loses a field, so their number orders those of one revision."""
    revision = manifest["metadata"].get("annotations", {}).get(REVISION_ANNOTATION, "")
    versions = manifest.get("spec", {}).get("versions", [])
    fields = sum(_fields(version["schema"]["openAPIV3Schema"]) for version in versions)
    return int(revision) if revision.isdecimal() else 0, fields


def _user_choices(name: str, live: Sequence[Object]) -> Choices:
    """The namespace, image and pull secrets that a user has given the installed component."""
    own = [found for found in live if found["metadata"]["name"] == f"monok8s-{name}"]
    pods = {
        _identity(found)[1]: found["spec"]["template"]["spec"] for found in own if "template" in found.get("spec", {})
    }
    bound = [subject for found in own if found["kind"] == "ClusterRoleBinding" for subject in found.get("subjects", [])]
    place = next((subject["namespace"] for subject in bound if subject.get("namespace") in pods), names.NAMESPACE)
    if place not in pods:
        return Choices()
    image = next((each["image"] for each in pods[place]["containers"] if each["name"] == name), "")
    secrets = tuple(secret["name"] for secret in pods[place].get("imagePullSecrets", []))
    return Choices(place, "" if image == names.NODE_CONTROL_IMAGE else image, secrets)


def _is_due(group: Sequence[Object], live: Sequence[Object]) -> bool:
    known = {_identity(found): found for found in live}
    pairs = [(ours, known.get(_identity(ours))) for ours in group]
    if any(found and _revision(found) > _revision(ours) for ours, found in pairs):
        return False
    return any(
        not found or _revision(found) < _revision(ours) or found.get("subjects") != ours.get("subjects")
        for ours, found in pairs
    )


def has_stack(live: Sequence[Object]) -> bool:
    return any(found["metadata"].get("labels", {}).get(workloads.MANAGED_BY) == "pulumi" for found in live)


def due(live: Sequence[Object], endpoint: Endpoint) -> list[Object]:
    """The objects to apply: each CRD or whole component that is missing or older than ours, and nowhere newer."""
    groups = [[crd] for crd in definitions()] + [
        component(name, endpoint, _user_choices(name, live)) for name in COMPONENTS
    ]
    return [manifest for group in groups if _is_due(group, live) for manifest in group]


def _sample(kind: str, component: str, namespace: str, spec: Object) -> Object:
    metadata = workloads.metadata(component, MANAGER, namespace) | {"name": "example"}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def sample_config(namespace: str) -> Object:
    return _sample(crds.CONFIG[0], "config", namespace, msgspec.to_builtins(NodeConfig()))


def sample_upgrade(namespace: str, version: str, catalog: str, control_plane: str) -> Object:
    """An OSUpgrade to start from. With no version it is paused, so that applying it unread reboots nothing."""
    host = control_plane or NodeConfig().address
    repository = f"http://{f'[{host}]' if ':' in host else host}:{names.REPOSITORY_PORT}/{names.CATALOG}"
    spec = UpgradeSpec(desired_version=version or _SAMPLE_VERSION, catalog=CatalogSource(url=catalog or repository))
    shown = {"flashProfile": spec.flash_profile, "maxUnavailable": spec.max_unavailable, "paused": not version}
    return _sample(crds.UPGRADE[0], "upgrade", namespace, msgspec.to_builtins(spec) | shown)
