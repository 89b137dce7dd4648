"""Keeps a control plane that has lost etcd's data from starting an empty cluster, and makes it a member again."""

import json
import logging
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import kubeadm
from monok8s.etcd import backups
from monok8s.etcd import client as etcd
from monok8s.etcd.rules import backups as snapshots
from monok8s.kube import kubectl
from monok8s.system.machine import Machine, own_config

log = logging.getLogger(__name__)


def _directory() -> Path:
    return Path(etcd.flags().get("data-dir", paths.ETCD)) / "member"


def is_lost() -> bool:
    """Whether etcd's data is gone. Never true without the manifest, as when someone works on etcd by hand."""
    if not etcd.MANIFEST.exists() or not ((member := kubeadm.membership()) and member.formed):
        return False
    database, logs = _directory() / "snap/db", Path(etcd.flags().get("wal-dir", _directory() / "wal"))
    if not (database.is_file() and database.stat().st_size and any(logs.glob("*.wal"))):
        return True
    # The kubelet has restarted it with no data. If its manifest lists all members, it makes empty files and crashes.
    return backups.revision(database) == 0


def _advice() -> str:
    config = own_config()
    if newest := snapshots.newest(backups.listed(), datetime.now(UTC)):
        restore = (
            f"run `monok8s backup last.backup --from {newest.name}`, and then `monok8s restore last.backup --replace`"
        )
    else:
        restore = "run `monok8s restore FILE --replace` with a backup, since this node has no snapshot"
    lost = f"etcd's data in {paths.ETCD} is gone, and an empty etcd is not started"
    if config.endpoint.rpartition(":")[0] == config.address:
        return f"{lost}. Put the data back, or {restore}"
    return (
        f"{lost}. If other control planes have a quorum, this one joins them again by itself. If they have none, see "
        f"docs/how-to/back-up-and-restore.md. If it is the only one, {restore}"
    )


def fault() -> str:
    """The cause and the fix for `ctl status`, or an empty string."""
    with suppress(Failure, OSError):
        return _advice() if is_lost() else ""
    return ""


def _peers(machine: Machine) -> list[str]:
    """The other control planes, as the cluster's endpoint lists them. It answers only while etcd has a quorum."""
    selector = "--selector=node-role.kubernetes.io/control-plane"
    nodes = json.loads(kubectl.as_admin("get", "nodes", selector, "--output=json"))["items"]
    # A device that was removed while it was off must stay out.
    if machine.config.name not in [node["metadata"]["name"] for node in nodes]:
        raise Failure(f"the cluster has no Node {machine.config.name}; run `pulumi up` to join it again")
    listed = (entry for node in nodes for entry in node["status"].get("addresses", []))
    return sorted({entry["address"] for entry in listed if entry["type"] == "InternalIP"} - {machine.config.address})


def _rejoin(machine: Machine, peer: str) -> None:
    """Replaces this node's etcd member, since Raft forbids one that has lost its log. Safe to run again."""
    name, own = machine.config.name, etcd.peer_url(machine.config.address)
    if not etcd.holds_cluster(at=peer):
        raise Failure(f"the etcd of {peer} is empty")
    listed = etcd.listed(at=peer)
    earlier = next((member for member in listed if own in member["peerURLs"]), None)
    # One with no name was added by an earlier try, and has not started yet.
    if not earlier or earlier.get("name"):
        log.warning("etcd's data is gone; replacing this node's member through %s", peer)
        if earlier:
            etcd.remove_by_id(f"{earlier['ID']:x}", at=peer)
        shutil.rmtree(_directory(), ignore_errors=True)
        etcd.add(name, own, at=peer)
    others = [member for member in listed if member is not earlier]
    pairs = [f"{member.get('name') or member['ID']}={url}" for member in others for url in member["peerURLs"]]
    etcd.set_flags({"initial-cluster": ",".join(sorted([*pairs, f"{name}={own}"]))})


def ensure(machine: Machine) -> None:
    """Returns once etcd may start: with its data, or as a new member that gets it from the others."""
    if not machine.config.is_control_plane or not etcd.MANIFEST.exists():
        return
    with files.locked(paths.RUN / "etcd-data.lock"):
        etcd.forbid_new_cluster()
        if not is_lost():
            return
        faults = []
        try:
            peers = _peers(machine)
        except Failure as failure:
            peers, faults = [], [str(failure)]
        for peer in peers:
            try:
                _rejoin(machine, peer)
                return
            except Failure as failure:
                faults.append(str(failure))
    if machine.config.endpoint.rpartition(":")[0] == machine.config.address or not faults:
        raise Failure(_advice())
    raise Failure(f"{_advice()}. It has not joined yet: {' '.join(faults[-1].split())[-300:]}")


def tend(machine: Machine) -> None:
    """Recovers from data that was lost while the node runs, once etcd has stopped working without it."""
    if machine.config.is_control_plane and is_lost() and etcd.unready():
        ensure(machine)
