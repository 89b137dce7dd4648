"""Makes a new cluster's key for its Secrets, and hands it to a control plane that joins with kubeadm's own means."""

import json

from monok8s.base import files, paths
from monok8s.cluster import cms
from monok8s.etcd.rules.encryption import Key, Keyring
from monok8s.kube import kubectl
from monok8s.kube.api import Api

_CONFIG_MAP, _ENTRY = "monok8s-encryption", "keys.pem"


def create() -> None:
    files.write(paths.ENCRYPTION, Keyring(writes=Key.after(()), finished=True).text(), 0o600)


def publish() -> None:
    """Stores this node's keys in the cluster, where only the CA's key opens them."""
    metadata = {"name": _CONFIG_MAP, "namespace": "kube-system"}
    data = {_ENTRY: cms.encrypt(paths.ENCRYPTION.read_bytes())}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    Api.of_file(paths.ADMIN_CONF).apply(manifest, "monok8s")


def fetch() -> None:
    options = ("--namespace=kube-system", "--ignore-not-found", "--output=json")
    if found := kubectl.as_admin("get", "configmap", _CONFIG_MAP, *options).strip():
        files.write(paths.ENCRYPTION, cms.decrypt(json.loads(found)["data"][_ENTRY]), 0o600)
