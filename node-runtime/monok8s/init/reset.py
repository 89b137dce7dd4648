"""`ctl reset`: takes the node out of its cluster. It keeps its address, its SSH keys and its slots."""

import json
import logging
import shutil
from pathlib import Path

from msgspec.structs import replace

from monok8s.addons import registry as addons
from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run, succeeds
from monok8s.cluster import kubeadm, pod_network, virtualip
from monok8s.cluster.rules.membership import Membership
from monok8s.config import nodespec
from monok8s.etcd import client as etcd
from monok8s.init import repair
from monok8s.init.rules import cleanup
from monok8s.model import clusterenv
from monok8s.runtime import runtimes
from monok8s.system import services
from monok8s.system.machine import Machine, change_cluster_env
from monok8s.system.rules.network import Routes
from monok8s.upgrade.host import journal
from monok8s.upgrade.rules.journal import Stage

log = logging.getLogger(__name__)
# Some are mount points, so each is emptied and stays. The runtime's store holds containers' files and environments.
_EMPTIED = (
    paths.KUBERNETES,
    paths.KUBELET,
    paths.ETCD,
    paths.UPGRADE_DIRECTORY,
    paths.POD_LOGS,
    paths.CNI_CONFIG.parent,
    paths.RUN / "kubectl",
    *map(Path, ("/var/lib/containerd", "/run/containerd", "/var/lib/containers", "/run/containers", "/run/crio")),
    *map(Path, ("/var/log/containers", "/var/lib/cni", "/run/cni", "/run/netns")),
)
_REMOVED = (
    *(paths.JOURNAL, paths.ROUTES, paths.ENROLMENT, paths.AGENT_SEEN, paths.INIT_REPORT, paths.LAST_FAILURE),
    *(paths.HAS_POLICIES, paths.POLICIES_READ, paths.LOADED_IMAGES),
)
_REMOVED_LAST = (paths.CONTROL_PLANES, paths.RETIRED, paths.MEMBERSHIP)


def _leave_etcd(machine: Machine, *, erase: bool) -> None:
    if not (paths.ETCD / "member").exists():
        return
    try:
        if etcd.member_count() > 1:
            kubeadm.leave_etcd(machine)
            return
        cause = "this node holds the only copy of its cluster's etcd"
    except Failure as failure:
        cause = f"this node holds etcd data, and cannot hand its place over ({failure})"
    if not erase:
        raise Failure(f"{cause}. Nothing was changed. To erase it for good, run `ctl reset --erase-etcd`")


def _stop_pods(machine: Machine) -> None:
    containers = runtimes.of(machine.release)
    services.stop(virtualip.SERVICE)
    services.stop("kubelet")
    # Only a runtime that runs can end the containers that outlived it.
    containers.start()
    containers.remove_containers()
    services.stop(containers.SERVICE)


def _empty(directories: tuple[Path, ...]) -> None:
    def mounted() -> list[Path]:
        return cleanup.mounts_within(Path("/proc/self/mountinfo").read_text(), directories, kept=[paths.KUBERNETES])

    for point in mounted():
        # Lazily, because a volume's server may be gone.
        succeeds("umount", "-l", point)
    if left := mounted():
        # Deleting would reach into a pod's volume.
        raise Failure(f"{left[0]} cannot be unmounted; reboot, and run `ctl reset` again")
    for child in (child for directory in directories if directory.is_dir() for child in directory.iterdir()):
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
        else:
            child.unlink()


def _clear_network(machine: Machine) -> None:
    run("nft", "flush", "ruleset")
    links = json.loads(run("ip", "-json", "-details", "link", "show"))
    prefixes = tuple(addon.link_prefix for addon in addons.ALL if addon.link_prefix)
    for link in cleanup.pod_links(links, machine.interface, prefixes):
        succeeds("ip", "link", "delete", "dev", link)
    pod_network.set_routes(Routes())
    for addon in addons.ALL:
        addon.remove()
    for subnet in machine.config.service_subnets:
        succeeds("ip", "route", "delete", subnet, "dev", machine.interface)


def run_reset(machine: Machine, *, erase_etcd: bool, abandon: bool = False) -> None:
    """Resets the node, and may be interrupted and run again. `abandon` does not ask the cluster's etcd."""
    with files.locked(paths.UPGRADE_LOCK):
        # After its commit, a node upgrade has only the cluster left to deal with.
        if (upgrade := journal.read()) and upgrade.is_open and not (abandon and upgrade.stage is Stage.COMMITTED):
            raise Failure(f"the node upgrade to {upgrade.release} has not ended; wait until it has, or has rolled back")
        if not abandon:
            _leave_etcd(machine, erase=erase_etcd)
        services.stop("bootstrap")
        with files.locked(paths.BOOTSTRAP_LOCK):
            paths.BOOTSTRAPPED.unlink(missing_ok=True)
            uninvited = replace(machine.config, bootstrap_token="", control_plane_cert_key="")
            change_cluster_env(clusterenv.differences(machine.config, uninvited))
            # From here on, what is left counts as an unfinished attempt, which a boot may clear away.
            files.save(paths.MEMBERSHIP, Membership(role=machine.config.cluster_role))
            kubeadm.kill_leftovers()
            _stop_pods(machine)
            nodespec.reset(machine)
            _empty(_EMPTIED)
            _clear_network(machine)
            for file in (*_REMOVED, *_REMOVED_LAST):
                file.unlink(missing_ok=True)
            repair.forget()
            run("sync")
    log.info("%s is fresh. Its cluster still lists it: `kubectl delete node %s`", *[machine.config.name] * 2)
