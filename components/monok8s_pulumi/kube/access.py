"""Connects to a cluster with a kubeconfig of the stack's."""

from monok8s.base.errors import Failure
from monok8s.kube.api import Api, ApiFailure


def connect(text: str) -> Api:
    """Connects with a fresh credential, if that comes from a plugin."""
    return Api.of_kubeconfig(text)


def of_join(failure: ApiFailure) -> Failure:
    fix = "give it a cluster administrator's credential" if failure.code else "check its server from this machine"
    return Failure(f"with joinKubeconfig, {failure}; {fix}")
