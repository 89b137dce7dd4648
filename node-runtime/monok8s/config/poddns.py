"""Gives the node's new name servers to the running pods that had its old ones, above all the cluster's CoreDNS.

A pod gets a copy of resolv.conf when it is made. Changing that copy restarts no pod, and needs no right to delete one.
"""

import logging
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from monok8s.kube import pods
from monok8s.runtime import runtimes
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
# A resolv.conf from anywhere else is a volume of the pod's own.
RUNTIME_DIRECTORIES = tuple(map(Path, ("/var/lib/containerd", "/run/containers", "/var/run/containers")))


def _has_nodes_servers(spec: Mapping[str, Any]) -> bool:
    policy = spec.get("dnsPolicy")
    return policy == "Default" or (policy == "ClusterFirst" and bool(spec.get("hostNetwork")))


def _is_server(line: str) -> bool:
    return line.split()[:1] == ["nameserver"]


def _rewrite(file: Path, servers: list[str]) -> None:
    """Sets the name servers in place, since the container has the file itself mounted."""
    with suppress(FileNotFoundError), file.open("r+") as stream:
        lines = stream.read().splitlines()
        if [line.split()[-1] for line in lines if _is_server(line)] != servers:
            kept = [line for line in lines if not _is_server(line)]
            stream.seek(0)
            stream.write("".join(f"{line}\n" for line in (*(f"nameserver {server}" for server in servers), *kept)))
            stream.truncate()


def follow(machine: Machine, resolv_conf: str) -> None:
    """Gives the pods the name servers of `resolv_conf`. It may be interrupted and run again."""
    own = [line.split()[1] for line in resolv_conf.splitlines() if _is_server(line)]
    specs = pods.specs(machine.config.name)
    # Also those that have ended: a CoreDNS that keeps exiting may do so because of its upstream.
    for container in runtimes.of(machine.release).containers(ended=True):
        spec, file = specs.get((container.namespace, container.pod), {}), container.resolv_conf
        if not (_has_nodes_servers(spec) and file and any(map(file.is_relative_to, RUNTIME_DIRECTORIES))):
            continue
        # As the kubelet would give them.
        _rewrite(file, list(dict.fromkeys([*own, *spec.get("dnsConfig", {}).get("nameservers", ())]))[:3])
        if container.pid and (container.namespace, container.name) == ("kube-system", "coredns"):
            log.info("reloading %s", container.pod)
            with suppress(ProcessLookupError):
                os.kill(container.pid, signal.SIGUSR1)
