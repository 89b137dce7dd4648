from monok8s.cluster.api import Api, ApiFailure
from monok8s.model.nodes import must_leave


def evict_from(api: Api, node: str) -> list[str]:
    """Asks each pod to leave once. Returns those that are still there, each with what holds it."""
    staying = []
    for pod in filter(must_leave, api.pods_on(node)):
        metadata, cause = pod["metadata"], "it is still ending"
        try:
            if "deletionTimestamp" not in metadata:
                api.evict(metadata["namespace"], metadata["name"])
        except ApiFailure as failure:
            if failure.code == 404:
                continue
            cause = str(failure)
        staying.append(f"pod {metadata['namespace']}/{metadata['name']}: {cause}")
    return staying
