"""Reads and changes the cluster's kube-proxy."""

import json
from datetime import UTC, datetime

import yaml

from monok8s.base.documents import Document
from monok8s.cluster import kubeadm
from monok8s.kube import kubectl
from monok8s.model.workloads import Object
from monok8s.system.machine import Machine

_NAMED = ("kube-proxy", "--namespace=kube-system")


class KubeProxy(Document, frozen=True, kw_only=True):
    enabled: bool = True
    mode: str = "iptables"


def _get(kind: str) -> Object:
    return dict(json.loads(kubectl.as_admin("get", kind, *_NAMED, "--ignore-not-found", "--output=json") or "{}"))


def _patch(kind: str, patch: Object) -> None:
    kubectl.as_admin("patch", kind, *_NAMED, "--type=merge", f"--patch={json.dumps(patch)}")


def stored(name: str) -> Object:
    """A file of its ConfigMap. Empty if the user has deleted that."""
    return yaml.safe_load(_get("configmap").get("data", {}).get(name, "")) or {}


def store(name: str, content: Object) -> None:
    """Also restarts the pods, one at a time."""
    _patch("configmap", {"data": {name: yaml.safe_dump(content)}})
    if _get("daemonset"):
        # Not `kubectl rollout restart`, which refuses twice within a second.
        restart = {"kubectl.kubernetes.io/restartedAt": datetime.now(UTC).isoformat()}
        _patch("daemonset", {"spec": {"template": {"metadata": {"annotations": restart}}}})


def current() -> KubeProxy:
    return KubeProxy(enabled=bool(_get("daemonset")), mode=stored("config.conf").get("mode") or KubeProxy().mode)


def put(machine: Machine, wanted: KubeProxy) -> None:
    configuration = stored("config.conf")
    if not wanted.enabled:
        kubectl.as_admin("delete", "daemonset", *_NAMED, "--ignore-not-found", "--wait=false")
    elif _get("daemonset"):
        store("config.conf", configuration | {"mode": wanted.mode})
    else:
        kubeadm.install_kube_proxy(machine, configuration | {"mode": wanted.mode})
