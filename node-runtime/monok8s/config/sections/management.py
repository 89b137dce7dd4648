"""The management address, its gateway and its port. An edit of cluster.env changes them only at the next boot."""

from monok8s.base import files, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.base.process import succeeds
from monok8s.cluster import pod_network, virtualip
from monok8s.cluster.rules import kubeadm
from monok8s.config.rules import settings
from monok8s.config.rules.changes import Management, management_of, with_management
from monok8s.config.rules.settings import Object
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.model import clusterenv
from monok8s.system import network, services
from monok8s.system.machine import Machine, change_cluster_env, own_config

TRIED = paths.RUN / "management.json"


class _Tried(Document, frozen=True, kw_only=True):
    management: Management


def _at(machine: Machine, management: Management) -> Machine:
    return machine._replace(config=with_management(machine.config, management))


def in_force(machine: Machine) -> Machine:
    """For a service that starts during a trial, when cluster.env still has the earlier values."""
    return _at(machine, tried.management) if (tried := files.load(TRIED, _Tried)) else machine


def _move(old: Machine, new: Machine) -> None:
    network.move(old, new)
    pod_network.restore_routes(new)


def _restart_services(old: Machine, new: Machine) -> None:
    if old.config.address != new.config.address and services.is_started("kubelet"):
        services.restart("kubelet")
        # It reads the node's address as it starts, and the kubelet starts it again.
        succeeds("pkill", "--exact", "kube-proxy")
    if old.interface != new.interface and services.is_started(virtualip.SERVICE):
        services.restart(virtualip.SERVICE)


class ManagementAddress(Section):
    keys = dict.fromkeys(("address", "gateway", "interface"))

    def describe(self, before: Object, after: Object) -> list[str]:
        costs = {"address": " (restarts the kubelet and kube-proxy)"}
        lines = ((key, line) for key in self.keys for line in settings.changes(before.get(key), after.get(key), key))
        return [line + costs.get(key, "") for key, line in lines]

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        # The gateway may be the name server, which a later section changes.
        return Watch.WORKSTATION | Watch.KUBELET

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        stored = own_config()
        is_fixed = stored.is_control_plane or stored.api_server_advertise_address
        if is_fixed and spec.management.address != stored.network.management_cidr:
            raise Failure("etcd, the certificates or MKS_APISERVER_ADVERTISE_ADDRESS name its address; set it back")
        if not (paths.SYS / "class/net" / machine.interface).exists():
            raise Failure(f"it has no port {machine.interface}; see `ip link` there")
        if spec.get("links", dict[str, Object], {}).get(machine.interface, {}).keys() & {"vlan", "bond", "bridge"}:
            raise Failure(f"{machine.interface} is no plain port, which the rescue system needs; choose one")

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        if TRIED.exists():
            if management_of((tried := in_force(machine)).config) != spec.management:
                _move(tried, machine)
            TRIED.unlink()
            _restart_services(tried, machine)
        if self.differs(before, spec):
            old, new = _at(machine, before.management), machine
            if new.config.address != old.config.address and network.answers(new.interface, new.config.address):
                raise Failure(f"another machine has the address {new.config.address}")
            files.save(TRIED, _Tried(management=spec.management))
            _move(old, new)
            if (gateway := spec.management.gateway) and not network.answers(new.interface, gateway):
                raise Failure(f"the gateway {gateway} does not answer on {new.interface}")
            _restart_services(old, new)

    def store(self, machine: Machine, spec: NodeSpec) -> None:
        new = with_management(stored := own_config(), spec.management)
        change_cluster_env(clusterenv.differences(stored, new))
        # The other slot may hold a release that reads the address from here alone.
        if (flags := paths.KUBELET / "kubeadm-flags.env").exists():
            files.write(flags, kubeadm.with_node_ip(flags.read_text(), new), flags.stat().st_mode & 0o777)
        TRIED.unlink(missing_ok=True)
