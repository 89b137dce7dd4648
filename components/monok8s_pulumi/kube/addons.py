"""Compares the optional add-ons in a cluster with those that a stack wants, and makes them the same."""

from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus

from monok8s.addons import registry
from monok8s.addons.optional.addon import LABEL, Facts, OptionalAddon
from monok8s.base.errors import Failure
from monok8s.kube.api import NAMESPACES, Api, ApiFailure, Object
from monok8s.model import names
from monok8s.model.nodes import is_rolled_out

# Each add-on's objects, by its name.
Wanted = Mapping[str, Sequence[Object]]
_ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
_STAMP = f"{names.GROUP}/addons-applied"
_DEFAULT_CLASS = "/is-default-class"


def _named(manifest: Object) -> str:
    place = "/".join(filter(None, (manifest["metadata"].get("namespace"), manifest["metadata"]["name"])))
    return f"{manifest['kind']} {place}"


def _live(api: Api, manifest: Object) -> Object | None:
    about = manifest["metadata"]
    try:
        found = api.objects(manifest["apiVersion"], manifest["kind"], about.get("namespace", ""), about["name"], "")
    except ApiFailure as failure:
        if failure.code != HTTPStatus.NOT_FOUND:
            raise
        return None
    return found[0] if found else None


def _is_ours(found: Object) -> bool:
    return LABEL in found["metadata"].get("labels", {})


def installed(api: Api) -> set[str]:
    return {role["metadata"]["labels"][LABEL] for role in api.read(_ROLES, labelSelector=LABEL)["items"]}


def missing(api: Api, name: str, manifests: Sequence[Object]) -> list[str]:
    """Names the add-on's objects that the cluster lacks. Raises if one is there, and is someone else's."""
    live = [(manifest, _live(api, manifest)) for manifest in manifests if manifest["kind"] != "Namespace"]
    if foreign := [_named(manifest) for manifest, found in live if found and not _is_ours(found)]:
        raise Failure(
            f"cluster.addons.{name}: the cluster already has a {foreign[0]} that monok8s did not make; "
            "uninstall what it belongs to, or turn the add-on off"
        )
    return [_named(manifest) for manifest, found in live if not found]


def _unless_another_is_default(api: Api, manifest: Object) -> Object:
    notes = manifest["metadata"].get("annotations", {})
    if key := next((key for key in notes if key.endswith(_DEFAULT_CLASS)), None):
        others = (found for found in api.objects(manifest["apiVersion"], manifest["kind"], "", "", f"!{LABEL}"))
        if any(found["metadata"].get("annotations", {}).get(key) == "true" for found in others):
            return manifest | {"metadata": manifest["metadata"] | {"annotations": notes | {key: "false"}}}
    return manifest


def apply(api: Api, manifest: Object) -> None:
    api.apply(_unless_another_is_default(api, manifest), "monok8s-addons")


def remove(api: Api, addon: OptionalAddon) -> None:
    """Its namespace stays, with whatever else is in it. The roles go last, since `installed` goes by them."""
    manifests = [each for each in addon.objects_for({}, Facts({})) if each["kind"] != "Namespace"]
    manifests.sort(key=lambda each: each["kind"] != "ClusterRole")
    for manifest in reversed(manifests):
        if (found := _live(api, manifest)) and _is_ours(found):
            api.remove(manifest)


def unready(api: Api, wanted: Wanted) -> Iterator[str]:
    """The workloads and APIs that could run and do not. A node that is down holds none up."""
    nodes = api.nodes()
    for name, manifests in wanted.items():
        able = [node for node in nodes if registry.OPTIONAL_BY_NAME[name].node_label in node.labels]
        if any(node.ready and not node.cordoned for node in able):
            for manifest in (each for each in manifests if each["apiVersion"] == "apps/v1"):
                found = _live(api, manifest)
                if not (found and is_rolled_out(found, sum(not node.ready for node in able))):
                    yield _named(manifest)
            for manifest in (each for each in manifests if each["kind"] == "APIService"):
                conditions = (_live(api, manifest) or {}).get("status", {}).get("conditions", ())
                if not any((each["type"], each["status"]) == ("Available", "True") for each in conditions):
                    yield _named(manifest)


def stamp(api: Api) -> str:
    """That of the last run which changed something."""
    found = api.get(NAMESPACES, names.NAMESPACE) or {"metadata": {}}
    return str(found["metadata"].get("annotations", {}).get(_STAMP, ""))


def set_stamp(api: Api, value: str) -> None:
    api.patch(NAMESPACES.of(names.NAMESPACE), {"metadata": {"annotations": {_STAMP: value}}})
