"""Gives one node the labels, taints and other values that can change without a flash."""

import hashlib
import logging
import os

from monok8s.base import documents, paths
from monok8s.base.retry import wait
from monok8s.cluster.rules import kubeadm
from monok8s.config.rules.changes import Profile, with_profile
from monok8s.model import clusterenv
from monok8s_pulumi.device.patience import once_reachable
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import ProfileRequest
from monok8s_pulumi.workstation import kubeconfig

log = logging.getLogger(__name__)


def _receipt(request: ProfileRequest, profile: Profile) -> str:
    return f"{request.device.install} {hashlib.sha256(documents.encode(profile)).hexdigest()[:16]}"


def _taint(request: ProfileRequest, connection: Connection) -> None:
    stored = connection.run("cat", str(paths.CLUSTER_ENV))
    held = clusterenv.parse_stored(stored, f"the cluster.env of {connection.host.name}")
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
    connection = Connection(request.keys, request.device.host)
    if not (status := once_reachable(connection.status)).takes_changes:
        log.warning(
            "warning: %s keeps its labels and the like until it has left %s", connection.host.name, status.release
        )
        return has
    _taint(request, connection)
    connection.run("ctl", "configure", request=request.profile, relay=True)
    return wanted
