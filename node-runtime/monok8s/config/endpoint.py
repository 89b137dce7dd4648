"""Gives a running node another endpoint of its cluster. The earlier one stays in use until the new one has answered."""

import json
import logging
import re
import socket
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path

import yaml
from msgspec.structs import replace

from monok8s.base import files, http, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.cluster import certificates, kubeadm, kubeproxy, objects, virtualip
from monok8s.config import nodespec
from monok8s.kube import kubectl
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.system import network, services
from monok8s.system.machine import Machine, change_cluster_env, own_config

log = logging.getLogger(__name__)
_PATIENCE = 60


def wanted(config: NodeConfig, endpoint: str, virtual_ip: str) -> NodeConfig:
    """The configuration with these values, which are read as those of cluster.env are."""
    new = replace(config, api_server_endpoint=endpoint, virtual_ip=virtual_ip * config.is_control_plane)
    new = clusterenv.parse(clusterenv.render(new).encode(), "the endpoint")
    own = IPv4Interface(config.network.management_cidr)
    if new.virtual_ip and (IPv4Address(new.virtual_ip) not in own.network or new.virtual_ip == str(own.ip)):
        raise Failure(f"the virtual IP {new.virtual_ip} is no free address of {own.network}; choose one")
    return new


def _is_member() -> bool:
    return bool((membership := kubeadm.membership()) and membership.formed)


def _names(config: NodeConfig) -> list[str]:
    return list(dict.fromkeys(filter(None, (config.endpoint.rpartition(":")[0], config.virtual_ip))))


def _refusal(host: str, port: int, name: str) -> str | None:
    """Why no API server of this cluster answers there, under that name."""
    context = http.trusting(certificates.file_of("ca").read_text())
    try:
        with socket.create_connection((host, port), timeout=3) as plain:
            context.wrap_socket(plain, server_hostname=name).close()
    except OSError as error:
        return f"no API server of this cluster answers as {name} at {host}:{port} ({error})"
    return None


def prepare(machine: Machine, new: NodeConfig) -> None:
    """Adds the names to a control plane's certificate. Its API server reads that again with no restart."""
    if not _is_member():
        return
    is_held = new.virtual_ip not in ("", machine.config.virtual_ip) and network.answers(
        machine.interface, new.virtual_ip
    )
    if is_held and _refusal(new.virtual_ip, names.API_PORT, new.virtual_ip):
        raise Failure(f"another machine has the address {new.virtual_ip}; choose a free one")
    with nodespec.undisturbed():
        certificates.add_names("apiserver", _names(new))
    for name in _names(new):
        wait(partial(_refusal, machine.config.address, names.API_PORT, name), 2 * _PATIENCE, quiet=True)


def _with_server(kubeconfig: str, endpoint: str) -> str:
    return re.sub(r"(?m)^(\s*server: )\S+$", rf"\1https://{endpoint}", kubeconfig)


def _point(endpoint: str, *kubeconfigs: Path) -> None:
    for file in filter(Path.exists, kubeconfigs):
        files.write(file, _with_server(file.read_text(), endpoint), 0o600)


def _hold(machine: Machine, address: str) -> None:
    if (stored := own_config()).virtual_ip != address:
        # Without a value of its own, the endpoint would follow the virtual IP.
        pinned = replace(stored, virtual_ip=address, api_server_endpoint=stored.endpoint)
        change_cluster_env(clusterenv.differences(stored, pinned))
        services.stop(virtualip.SERVICE)
    virtualip.start(machine._replace(config=own_config()))


def _require_answer(config: NodeConfig) -> None:
    host, _, port = config.endpoint.rpartition(":")
    wait(partial(_refusal, host, int(port), host), _PATIENCE, interval=1, quiet=True)


def _tell_cluster(machine: Machine, new: NodeConfig) -> None:
    """Joins, upgrades, kube-proxy and our own pods each read the endpoint from another object."""
    cluster = kubeadm.live_configuration()
    server = cluster.get("apiServer") or {}
    server = server | {"certSANs": list(dict.fromkeys([*server.get("certSANs", ()), *_names(new)]))}
    if (changed := cluster | {"controlPlaneEndpoint": new.endpoint, "apiServer": server}) != cluster:
        kubeadm.upload_configuration(machine, changed)
    info = ("configmap", "cluster-info", "--namespace=kube-public")
    published = kubectl.as_admin("get", *info, "--output=jsonpath={.data.kubeconfig}")
    patch = {"data": {"kubeconfig": _with_server(published, new.endpoint)}}
    kubectl.as_admin("patch", *info, "--type=merge", f"--patch={json.dumps(patch)}")
    proxy = kubeproxy.stored("kubeconfig.conf")
    if proxy and (moved := yaml.safe_load(_with_server(yaml.safe_dump(proxy), new.endpoint))) != proxy:
        kubeproxy.store("kubeconfig.conf", moved)
    objects.follow_endpoint(new.endpoint)


def _use_on_control_plane(machine: Machine, new: NodeConfig) -> None:
    admins = (paths.ADMIN_CONF, paths.KUBERNETES / "super-admin.conf")
    # Its own address works whatever a power cut leaves. The kubelet keeps that, as with a current kubeadm.
    _point(f"{new.address}:{names.API_PORT}", paths.KUBELET_CONF, *admins)
    try:
        _hold(machine, new.virtual_ip)
        _require_answer(new)
    except Failure:
        with suppress(Failure):
            _hold(machine, machine.config.virtual_ip)
        _point(machine.config.endpoint, *admins)
        raise
    wait(partial(_tell_cluster, machine, new), _PATIENCE, interval=2)
    _point(new.endpoint, *admins)


def use(machine: Machine, new: NodeConfig) -> None:
    """Every control plane must be prepared. cluster.env gets the endpoint last, so one that has it is done."""
    if (machine.config.endpoint, machine.config.virtual_ip) == (new.endpoint, new.virtual_ip):
        return
    if not _is_member():
        change_cluster_env(clusterenv.differences(machine.config, new))
        return
    with nodespec.undisturbed():
        if new.is_control_plane:
            _use_on_control_plane(machine, new)
        else:
            _require_answer(new)
            _point(new.endpoint, paths.KUBELET_CONF)
        if services.is_started("kubelet"):
            services.restart("kubelet")
        change_cluster_env(clusterenv.differences(own_config(), new))
    log.info("the endpoint is now %s", new.endpoint)
