"""Gives one node the labels, taints and other values that can change without a flash."""

import hashlib
import logging
import os

from monok8s.base import documents
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.retry import wait
from monok8s.cluster.rules import kubeadm
from monok8s.config.rules.changes import Profile, with_profile
from monok8s.config.rules.spec import Update
from monok8s.model.nodeconfig import NodeConfig
from monok8s_pulumi.device import nodespec
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.kube import access
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import ProfileRequest

log = logging.getLogger(__name__)


def _receipt(request: ProfileRequest, profile: Profile) -> str:
    return f"{request.device.install} {hashlib.sha256(documents.encode(profile)).hexdigest()[:16]}"


def _taint(request: ProfileRequest, held: NodeConfig, wanted: NodeConfig) -> None:
    """Changes the Node's taints, which its kubelet may not."""
    before, after = kubeadm.taints(held), kubeadm.taints(wanted)
    if before != after and request.kubeconfig:
        api = access.connect(request.kubeconfig)
        wait(lambda: api.change_taints(held.name, before, after), 60, quiet=True)
    elif before != after:
        log.warning("warning: joinToken cannot change the taints of %s; use `kubectl taint`", held.name)


def apply(request: ProfileRequest) -> str:
    has = os.environ.get(PREVIOUS_OUTPUT, "").strip()
    if not has.startswith(f"{request.device.install} "):
        has = "" if request.device.taken_back else _receipt(request, request.as_flashed)
    # With nothing new for it, the node may be off.
    if has == (wanted := _receipt(request, request.profile)):
        return wanted
    node = NodeClient(request.keys, request.device.host)
    nodespec.settled(node)
    held = node.config()
    changed = with_profile(held, request.profile)
    # The taints come first, since cluster.env is how a run after an interrupted one knows which to remove.
    _taint(request, held, changed)
    try:
        nodespec.apply(node, Update(profile=request.profile))
    except Failure as failure:
        if not isinstance(failure, Unreachable):
            _taint(request, changed, held)
        raise
    return wanted
