"""Reads the configurations that kubeadm keeps in ConfigMaps."""

import yaml

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, Listing, Object

_SYSTEM_MAPS = Listing("/api/v1/namespaces/kube-system/configmaps")


def _document(name: str, found: Object | None, key: str) -> Object:
    try:
        return dict(yaml.safe_load((found or {}).get("data", {}).get(key, "")))
    except (yaml.YAMLError, TypeError, ValueError):
        raise Failure(f"the ConfigMap kube-system/{name} has no {key}") from None


def of_kubeadm(api: Api) -> Object:
    return _document("kubeadm-config", api.get(_SYSTEM_MAPS, "kubeadm-config"), "ClusterConfiguration")


def of_kube_proxy(api: Api) -> Object:
    """Empty in a cluster without kube-proxy."""
    found = api.get(_SYSTEM_MAPS, "kube-proxy")
    return _document("kube-proxy", found, "config.conf") if found else {}
