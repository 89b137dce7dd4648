"""Whether the cluster runs kube-proxy, and in which mode. The first control plane that is given it changes it."""

import socket
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Network

from monok8s.base import files, http, paths, schema
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.cluster import kubeproxy
from monok8s.cluster.kubeproxy import KubeProxy
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Cost, Section
from monok8s.system.machine import Machine

# Written by `check`, so that only a trial changes the cluster.
PLAN = paths.RUN / "kube-proxy-plan.json"
_PATIENCE = 180


def _wanted(spec: NodeSpec) -> KubeProxy:
    return spec.get("kubeProxy", KubeProxy, KubeProxy())


def unready(machine: Machine, mode: str) -> str | None:
    with suppress(Failure, OSError):
        if http.fetch("http://127.0.0.1:10249/proxyMode").decode() == mode:
            http.fetch("http://127.0.0.1:10256/healthz")
            socket.create_connection((str(IPv4Network(machine.config.service_subnet, False)[1]), 443), 3).close()
            return None
    return f"kube-proxy does not serve this node in the mode {mode}"


class Proxy(Section):
    """It repairs no drift, since the control planes would undo each other during a change."""

    keys = {"kubeProxy": schema.record({"enabled": schema.boolean, "mode": schema.one_of("iptables", "nftables")})}
    cost, restarts = Cost.SERVICE_RESTART, "kube-proxy on every node"

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.KUBELET | Watch.POD_DNS

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        if not machine.config.is_control_plane or not paths.BOOTSTRAPPED.exists():
            raise Failure("only a control plane that has finished its boot takes kubeProxy")
        if not _wanted(spec).enabled and machine.config.cni_plugin != "none":
            raise Failure("kubeProxy.enabled can be false only with the pod network `none`, as no Service would work")
        files.save(PLAN, _wanted(spec))

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        wanted, plan = _wanted(spec), files.load(PLAN, KubeProxy)
        PLAN.unlink(missing_ok=True)
        if (undo := files.load(paths.KUBE_PROXY_UNDO, KubeProxy)) and paths.BOOTSTRAPPED.exists():
            wait(partial(kubeproxy.put, machine, undo), 60, interval=2)
            paths.KUBE_PROXY_UNDO.unlink()
        if plan == wanted and self.differs(before, spec) and (current := kubeproxy.current()) != wanted:
            files.save(paths.KUBE_PROXY_UNDO, current)
            kubeproxy.put(machine, wanted)
            if wanted.enabled:
                wait(partial(unready, machine, wanted.mode), _PATIENCE, interval=2)

    def store(self, machine: Machine, spec: NodeSpec) -> None:
        files.remove(paths.KUBE_PROXY_UNDO)

    def remove(self, machine: Machine) -> None:
        PLAN.unlink(missing_ok=True)
