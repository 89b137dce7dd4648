"""The servers and programs that tests run. Nothing else needs them."""

from pathlib import Path

from tools import conda

_PACKAGES = {"etcd": "etcd", "kube-apiserver": "kubernetes-server", "kube-controller-manager": "kubernetes-server"}
_PACKAGES["docker"] = "docker-cli"
_PACKAGES["kubeadm"] = "kubernetes-node"
# As new as a node's, which can sign a certificate again.
_PACKAGES["openssl"] = "openssh"


def are_pinned() -> bool:
    return all(map(conda.pins, _PACKAGES.values()))


def program(name: str) -> Path:
    return conda.install(_PACKAGES[name]) / name


def ensure() -> None:
    if are_pinned():
        for name in _PACKAGES:
            program(name)
