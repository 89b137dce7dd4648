from datetime import datetime

from monok8s.cluster.api import Api, ApiFailure
from monok8s.model.nodes import came_back, must_leave


def evict_from(api: Api, node: str, began: datetime) -> list[str]:
    """Asks each pod to leave once. Returns those that are still there, each with what holds it."""
    staying = []
    for pod in (pod for pod in api.pods_on(node) if must_leave(pod) and not came_back(pod, began)):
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
