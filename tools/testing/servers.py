"""The servers and programs that tests run. Nothing else needs them."""

from pathlib import Path

from tools.programs import conda

_PACKAGES = {"etcd": "etcd", "kube-apiserver": "kubernetes-server", "kube-controller-manager": "kubernetes-server"}
# OpenSSH's pins include an OpenSSL that is as new as a node's, and so can re-sign a certificate.
_PACKAGES |= {"docker": "docker-cli", "kubeadm": "kubernetes-node", "minio": "minio-server", "openssl": "openssh"}


def are_pinned() -> bool:
    return all(map(conda.pins, _PACKAGES.values()))


def program(name: str) -> Path:
    return conda.install(_PACKAGES[name]) / name


def ensure() -> None:
    if are_pinned():
        for name in _PACKAGES:
            program(name)
