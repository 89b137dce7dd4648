"""Takes a running node out of service, for its removal from the stack or for a reinstall."""

import logging

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import run
from monok8s.boot import loaders
from monok8s.cluster import kubeadm, virtualip
from monok8s.runtime import runtimes
from monok8s.system import services
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)


def retire(machine: Machine) -> None:
    """Stops the node and marks it, or its kubelet would register again at the next boot. It erases nothing."""
    files.write(paths.RETIRED, "")
    for service in ("bootstrap", virtualip.SERVICE, "kubelet"):
        services.stop(service)
    paths.BOOTSTRAPPED.unlink(missing_ok=True)
    containers = runtimes.of(machine.release)
    containers.start()
    containers.remove_containers()
    services.start("bootstrap")


def to_rescue(machine: Machine) -> None:
    """Disables both slots and reboots, so that the firmware starts the rescue system."""
    try:
        membership = kubeadm.membership()
    except Failure:
        # A damaged record must not stand in the way of a reinstall. Without one, etcd's data counts as a cluster's.
        membership = None
    if (paths.ETCD / "member").exists() and not paths.RETIRED.exists() and (not membership or membership.formed):
        raise Failure(
            "it holds etcd's data, and no other control plane has taken its place. Set its `generation` back, or "
            "start it into the installer to erase it even so"
        )
    loaders.of(machine.release.board).disable_all(machine.slot)
    run("reboot")
