"""The volumes whose data is on one node alone."""

from collections.abc import Iterator, Sequence

from monok8s.kube.api import Api, Listing, Object
from monok8s.model.nodes import Node

_VOLUMES = Listing("/api/v1/persistentvolumes")


def _holds(rule: Object, facts: dict[str, str]) -> bool:
    value, operator, values = facts.get(rule["key"]), str(rule["operator"]), rule.get("values") or []
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    return (value is None) == (operator == "DoesNotExist")


def _reaches(terms: list[Object], node: Node) -> bool:
    return any(
        all(_holds(rule, node.labels) for rule in term.get("matchExpressions") or ())
        and all(_holds(rule, {"metadata.name": node.name}) for rule in term.get("matchFields") or ())
        for term in terms
    )


def _claim(volume: Object) -> str:
    claim = volume["spec"].get("claimRef")
    return f"{claim.get('namespace')}/{claim.get('name')}" if claim else ""


def _is_bound_to(volume: Object, node: Node, staying: Sequence[Node], used: set[str]) -> bool:
    spec = volume["spec"]
    on_disk = "local" in spec or "hostPath" in spec
    if not (terms := spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms")):
        return on_disk and _claim(volume) in used
    return _reaches(terms, node) and (on_disk or not any(_reaches(terms, other) for other in staying))


def _host_paths(pod: Object) -> Iterator[str]:
    """Not those of the node's own daemons, which look at the host rather than keep data there."""
    metadata = pod["metadata"]
    if not {owner["kind"] for owner in metadata.get("ownerReferences", [])} & {"DaemonSet", "Node"}:
        for volume in (volume for volume in pod["spec"].get("volumes", []) if "hostPath" in volume):
            yield f"{volume['hostPath']['path']} (hostPath of the pod {metadata['namespace']}/{metadata['name']})"


def on(api: Api, node: Node, staying: Sequence[Node]) -> list[str]:
    """Each by its name and its user."""
    pods = api.pods_on(node.name)
    used = {
        f"{pod['metadata']['namespace']}/{volume['persistentVolumeClaim']['claimName']}"
        for pod in pods
        for volume in pod["spec"].get("volumes", [])
        if "persistentVolumeClaim" in volume
    }
    volumes = (volume for page in api.pages(_VOLUMES) for volume in page["items"] or ())
    bound = [volume for volume in volumes if _is_bound_to(volume, node, staying, used)]
    named = [f"{v['metadata']['name']} ({f'claim {_claim(v)}' if _claim(v) else 'unclaimed'})" for v in bound]
    return [*named, *(path for pod in pods for path in _host_paths(pod))]
