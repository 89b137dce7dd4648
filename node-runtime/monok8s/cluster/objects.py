"""The step of `ctl init` that installs the CRDs, the agent and the controller in a cluster without a stack."""

import json
import logging
import tempfile

from monok8s.base.retry import wait
from monok8s.cluster.rules import installation
from monok8s.kube import kubectl
from monok8s.model import names, workloads
from monok8s.model.workloads import Object
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
_TIMEOUT = 120
_KINDS = (
    "customresourcedefinitions,serviceaccounts,clusterroles,clusterrolebindings,roles,rolebindings,"
    "validatingadmissionpolicies,validatingadmissionpolicybindings,daemonsets,deployments"
)


def _apply(manifests: list[Object]) -> None:
    """Applies client-side, as a user's `kubectl apply` does, so that either can take over from the other."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({"apiVersion": "v1", "kind": "List", "items": manifests}, file)
        file.flush()
        for line in kubectl.as_admin("apply", f"--filename={file.name}").splitlines():
            log.info("%s", line)


def _make_namespace() -> None:
    found = kubectl.as_admin("get", "namespace", names.NAMESPACE, "--ignore-not-found", "--output=json")
    if not found.strip():
        _apply([installation.namespace()])
        return
    # `kubectl apply` would take away the labels that someone else has applied.
    labels = workloads.namespace()["metadata"]["labels"]
    if missing := labels.items() - json.loads(found)["metadata"].get("labels", {}).items():
        kubectl.as_admin("label", "namespace", names.NAMESPACE, "--overwrite", *map("=".join, sorted(missing)))


def _reconcile(endpoint: str) -> None:
    ours = f"--selector={workloads.PART_OF}=monok8s"
    live = json.loads(kubectl.as_admin("get", _KINDS, "--all-namespaces", ours, "--output=json"))["items"]
    if installation.has_stack(live):
        log.info("a Pulumi stack owns the agent and the controller")
        return
    host, _, port = endpoint.rpartition(":")
    _make_namespace()
    if manifests := installation.due(live, (host, port)):
        _apply(manifests)


def follow_endpoint(endpoint: str) -> None:
    """Changes it in those of our pods that cannot use the Service. A stack changes its own."""
    selector = f"--selector={workloads.PART_OF}=monok8s,{workloads.MANAGED_BY}!=pulumi"
    live = json.loads(kubectl.as_admin("get", "daemonsets,deployments", "--all-namespaces", selector, "--output=json"))
    host, _, port = endpoint.rpartition(":")
    for found in (found for found in live["items"] if "KUBERNETES_SERVICE_HOST" in json.dumps(found["spec"])):
        named = (f"{found['kind']}/{found['metadata']['name']}", f"--namespace={found['metadata']['namespace']}")
        kubectl.as_admin("set", "env", *named, f"KUBERNETES_SERVICE_HOST={host}", f"KUBERNETES_SERVICE_PORT={port}")


def apply(machine: Machine) -> None:
    config = machine.config
    if config.is_control_plane and config.init_control_plane and config.enable_node_control:
        wait(lambda: _reconcile(config.endpoint), _TIMEOUT, interval=2)
