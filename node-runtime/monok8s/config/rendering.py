"""Makes the node what its settings say, and tells where it is not."""

import os
import shutil
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.base.process import succeeds
from monok8s.config import localdns
from monok8s.config.rules.localdns import LocalDNS, Resolver, corefile, resolv_conf, resolver
from monok8s.config.rules.settings import Settings, kubelet_drop_in, provider_config
from monok8s.model.versions import Version
from monok8s.system import services
from monok8s.system.machine import Machine
from monok8s.system.rules import network

# /etc is in memory and starts afresh, so no boot finds the files of settings that were only tried.
FOLDER = Path("/etc/monok8s")
DROP_INS = FOLDER / "kubelet.conf.d"
PROVIDER_CONFIG = FOLDER / "credential-providers.json"
RESOLV_CONF = Path("/etc/resolv.conf")
# What resolv.conf is without LocalDNS.
ORIGINAL = paths.RUN / "resolv.conf"
# The kubelet has been told of LocalDNS in this boot.
HANDED_OUT = paths.RUN / "localdns-handed-out"
_MAX_RESOLV_CONF = 64 * 1024


class _File(NamedTuple):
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
    """The kubelet's, as the cluster has handed it out. Empty before the join."""
    try:
        found = yaml.safe_load((paths.KUBELET / "config.yaml").read_bytes())
    except (OSError, yaml.YAMLError):
        return {}
    return found if isinstance(found, dict) else {}


def cluster_dns(machine: Machine) -> tuple[str, ...]:
    usual = IPv4Network(machine.config.service_subnet, strict=False).network_address + 10
    return tuple(map(str, cluster_configuration().get("clusterDNS") or [usual]))


def _original(machine: Machine) -> str:
    return ORIGINAL.read_text() if ORIGINAL.exists() else network.resolv_conf(machine.config)


def upstream(machine: Machine, settings: LocalDNS) -> Resolver:
    if not settings.resolv_conf:
        return resolver(settings, _original(machine))
    file = Path(settings.resolv_conf)
    if file.resolve() == RESOLV_CONF.resolve():
        return resolver(settings, _original(machine))
    if not file.is_file() or file.stat().st_size > _MAX_RESOLV_CONF:
        raise Failure(f"localDNS.resolvConf, {file}, is no file of up to 64 KiB on the node; put it there first")
    return resolver(settings, documents.as_text(file.read_bytes()))


def _for_kubelet(settings: Settings) -> list[_File]:
    own = _File(DROP_INS / "50-monok8s.conf", kubelet_drop_in(settings, cluster_configuration()))
    strays = [_File(path, None) for path in sorted(DROP_INS.glob("*")) if path != own.path and _is_read(path)]
    providers = provider_config(settings) if settings.credential_providers else None
    return [own, *strays, _File(PROVIDER_CONFIG, providers, 0o600)]


def _is_read(path: Path) -> bool:
    return path.suffix == ".conf" or path.is_dir()


def _corefile(machine: Machine, settings: LocalDNS) -> _File:
    if not (launch := localdns.launched()):
        return _File(localdns.COREFILE, None)
    text = corefile(
        settings,
        Version.parse(launch.version),
        upstreams=upstream(machine, settings).servers,
        cluster_dns=cluster_dns(machine),
        address=machine.config.address,
    )
    return _File(localdns.COREFILE, text)


def _resolv_conf(machine: Machine, settings: Settings) -> _File:
    dns = settings.local_dns
    return _File(RESOLV_CONF, resolv_conf(upstream(machine, dns)) if dns else _original(machine))


def lacking_programs(settings: Settings) -> dict[str, str]:
    """By provider. The kubelet does not start without one."""
    programs = {p.name: Path(settings.credential_provider_dir, p.name) for p in settings.credential_providers}
    return {
        name: f"the credential provider {path} is no program on the node; bring it with image.overlay or image.packages"
        for name, path in programs.items()
        if not (path.is_file() and os.access(path, os.X_OK))
    }


def drift(machine: Machine, settings: Settings) -> list[str]:
    wanted = [*_for_kubelet(settings), _resolv_conf(machine, settings)]
    if settings.local_dns:
        wanted.append(_corefile(machine, settings.local_dns))
    return [*filter(None, (file.drift() for file in wanted)), *(localdns.drift() if settings.local_dns else ())]


def kubelet_is_started() -> bool:
    return succeeds("rc-service", "kubelet", "status")


def start_local_dns(machine: Machine, settings: LocalDNS) -> None:
    upstream(machine, settings)
    other = localdns.prepare(settings, machine.release)
    localdns.serve(anew=_corefile(machine, settings).put() or other)


def hand_over(machine: Machine, settings: Settings, *, new_flags: bool) -> None:
    """Points the node and its kubelet at the settings. LocalDNS must already answer, if they have it."""
    _resolv_conf(machine, settings).put()
    if settings.local_dns:
        HANDED_OUT.touch()
    elif localdns.launched() and not HANDED_OUT.exists():
        # Otherwise it serves on until the next boot, for the pods that were started with its address.
        localdns.remove()
    changed = [file.put() for file in _for_kubelet(settings)]
    if (any(changed) or new_flags) and kubelet_is_started():
        services.restart("kubelet")


def set_resolver(machine: Machine) -> None:
    """A step of `ctl init`, long before LocalDNS starts. Run again, it leaves LocalDNS in place."""
    files.write(ORIGINAL, network.resolv_conf(machine.config))
    if not HANDED_OUT.exists():
        _File(RESOLV_CONF, _original(machine)).put()


def remove() -> None:
    localdns.remove()
    if ORIGINAL.exists():
        _File(RESOLV_CONF, ORIGINAL.read_text()).put()
    shutil.rmtree(DROP_INS, ignore_errors=True)
    shutil.rmtree(localdns.PROGRAMS, ignore_errors=True)
    PROVIDER_CONFIG.unlink(missing_ok=True)
    HANDED_OUT.unlink(missing_ok=True)
