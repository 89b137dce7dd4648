"""The files that sections make from the node's spec, and the facts that several of them need."""

import os
import shutil
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.config.rules.localdns import LocalDNS, Resolver, resolver
from monok8s.system import services
from monok8s.system.machine import Machine
from monok8s.system.rules import network

# /etc is in memory and starts afresh, so no boot finds the files of settings that were only tried.
DIRECTORY = Path("/etc/monok8s")
DROP_INS = DIRECTORY / "kubelet.conf.d"
PROVIDER_CONFIG = DIRECTORY / "credential-providers.json"
RESOLV_CONF = Path("/etc/resolv.conf")
# The settings of the LocalDNS whose address the kubelet has been given in this boot.
HANDED_OUT = paths.RUN / "localdns-handed-out"
_MAX_RESOLV_CONF = 64 * 1024


class File(NamedTuple):
    path: Path
    # None for one that must not be there.
    content: str | None
    mode: int = 0o644

    def drift(self) -> str | None:
        if not os.path.lexists(self.path):
            return None if self.content is None else f"{self.path} was removed"
        if self.content is None:
            return f"{self.path} was added"
        data, status = self.content.encode(), self.path.lstat()
        plain = (status.st_mode, status.st_size) == (0o100000 | self.mode, len(data))
        return None if plain and self.path.read_bytes() == data else f"{self.path} was changed"

    def put(self) -> bool:
        if not self.drift():
            return False
        if self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path)
        if self.content is None:
            self.path.unlink(missing_ok=True)
        else:
            files.write_chunks(self.path, [self.content.encode()], self.mode)
        return True


def cluster_configuration() -> dict[str, Any]:
    """The kubelet's configuration, as the cluster has handed it out. Empty before the join."""
    try:
        found = yaml.safe_load((paths.KUBELET / "config.yaml").read_bytes())
    except (OSError, yaml.YAMLError):
        return {}
    return found if isinstance(found, dict) else {}


def cluster_dns(machine: Machine) -> tuple[str, ...]:
    usual = IPv4Network(machine.config.service_subnet, strict=False).network_address + 10
    return tuple(map(str, cluster_configuration().get("clusterDNS") or [usual]))


def upstream(machine: Machine, settings: LocalDNS) -> Resolver:
    file = Path(settings.resolv_conf)
    if not settings.resolv_conf or file.resolve() == RESOLV_CONF.resolve():
        return resolver(settings, network.resolv_conf(machine.config))
    if not file.is_file() or file.stat().st_size > _MAX_RESOLV_CONF:
        raise Failure(f"localDNS.resolvConf, {file}, is no file of up to 64 KiB on the node; put it there first")
    return resolver(settings, documents.as_text(file.read_bytes()))


def kubelet_is_started() -> bool:
    return services.is_started("kubelet")
