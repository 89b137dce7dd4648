"""Gives one node the labels, taints and other values that can change without a flash."""

import hashlib
import logging
import os

from monok8s.base import documents
from monok8s.base.retry import once_reachable, wait
from monok8s.cluster.rules import kubeadm
from monok8s.config.rules.changes import Profile, with_profile
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import ProfileRequest
from monok8s_pulumi.workstation import kubeconfig

log = logging.getLogger(__name__)


def _receipt(request: ProfileRequest, profile: Profile) -> str:
    return f"{request.device.install} {hashlib.sha256(documents.encode(profile)).hexdigest()[:16]}"


def _taint(request: ProfileRequest, node: NodeClient) -> None:
    held = node.config()
    before, after = kubeadm.taints(held), kubeadm.taints(with_profile(held, request.profile))
    if before != after and request.kubeconfig:
        api = kubeconfig.connect(request.kubeconfig)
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
    once_reachable(node.status)
    _taint(request, node)
    node.ssh.run("ctl", "configure", request=request.profile, relay=True)
    return wanted
