"""The host's own calls to the API."""

import json

from monok8s.base import paths
from monok8s.base.process import run
from monok8s.model.nodes import Node
from monok8s.system.machine import Machine

# Long enough for a control plane that was switched on at the same moment.
API_TIMEOUT = 600
_COMMON = ("--request-timeout=10s", f"--cache-dir={paths.RUN / 'kubectl'}")


def _patience(verb: str) -> tuple[str, ...]:
    """Admission webhooks may hold a write up, until the API server gives up after 34 s."""
    return () if verb == "get" else ("--request-timeout=40s",)


def as_node(*arguments: str) -> str:
    return run("kubectl", *arguments, f"--kubeconfig={paths.KUBELET_CONF}", *_COMMON, *_patience(arguments[0]))


def as_admin(*arguments: str) -> str:
    return run("kubectl", *arguments, f"--kubeconfig={paths.ADMIN_CONF}", *_COMMON, *_patience(arguments[0]))


def own_node(machine: Machine) -> Node:
    return Node.of(json.loads(as_node("get", "--raw", f"/api/v1/nodes/{machine.config.name}")))
