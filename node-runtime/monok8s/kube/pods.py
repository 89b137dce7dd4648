"""What the API says of this node's pods."""

import json
from typing import Any

from monok8s.kube import kubectl


def specs(node: str) -> dict[tuple[str, str], dict[str, Any]]:
    """By namespace and name."""
    listing = json.loads(kubectl.as_node("get", "--raw", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"))
    return {(pod["metadata"]["namespace"], pod["metadata"]["name"]): pod["spec"] for pod in listing["items"] or ()}
