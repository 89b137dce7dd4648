"""Manages a lab: an isolated Docker network, and containers that each have a blank disk.

Everything is found by name and label, never through the state, so a lab outlives a lost state as a board would.
"""

import io
import json
import re
import socket
import sys
import tarfile
from collections.abc import Collection
from ipaddress import IPv4Interface, IPv4Network
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure
from monok8s.install.rules.install import Seed
from monok8s_pulumi.build import docker
from monok8s_pulumi.lab import addresses, gateway, qemu
from monok8s_pulumi.workstation import boards, cache

BOARD = "lab"
_LAB_LABEL, _ADDRESS_LABEL, _BOARD_LABEL = "io.monok8s.lab", "io.monok8s.address", "io.monok8s.board"
# The clock and the modules are the host's. Some hosts cannot grant SYS_RESOURCE, and a device does without it.
_CAPABILITIES = ("--cap-add=ALL", "--cap-drop=SYS_TIME", "--cap-drop=SYS_MODULE", "--cap-drop=SYS_RESOURCE")
# Fedora's engine labels each container, and its policy denies mounts, loop devices and /dev/net/tun.
_NO_SELINUX = "--security-opt=label=disable"
_UNCONFINED = tuple(f"--security-opt={kind}=unconfined" for kind in ("seccomp", "apparmor", "systempaths"))


def _host_networks() -> list[IPv4Network]:
    def address(field: str) -> str:
        return socket.inet_ntoa(int(field, 16).to_bytes(4, sys.byteorder))

    own = (one for found in psutil.net_if_addrs().values() for one in found if one.family == socket.AF_INET)
    routed = [IPv4Network(f"{one.address}/{one.netmask or 32}", strict=False) for one in own]
    if (table := Path("/proc/net/route")).exists():
        rows = [line.split() for line in table.read_text().splitlines()[1:]]
        routed += [IPv4Network(f"{address(row[1])}/{address(row[7])}") for row in rows]
    networks = _inspected("network")
    subnets = [entry.get("Subnet", "") for network in networks for entry in network["IPAM"]["Config"] or []]
    # A default route, or a VPN's two halves of one, claims no network.
    return [net for net in routed if net.prefixlen >= 8] + [IPv4Network(text) for text in subnets if "." in text]


def _inspected(kind: str, *listing: str) -> list[dict[str, Any]]:
    ids = docker.call(kind, "ls", "--quiet", *listing).split()
    return list(json.loads(docker.call(kind, "inspect", *ids))) if ids else []


def _lab_networks() -> dict[IPv4Network, str]:
    found = _inspected("network", f"--filter=label={_LAB_LABEL}")
    return {IPv4Network(network["IPAM"]["Config"][0]["Subnet"]): network["Name"] for network in found}


def _addresses_on(network: str) -> list[str]:
    """The addresses of every lab's devices on a network, including those that are switched off."""
    columns = '--format={{.Networks}} {{.Label "' + _ADDRESS_LABEL + '"}}'
    listing = docker.call("ps", "--all", f"--filter=label={_ADDRESS_LABEL}", columns)
    rows = (line.partition(" ") for line in listing.splitlines())
    return [address for name, _, address in rows if name == network]


def _remove_if_unused(network: str) -> None:
    """Removes a lab network that has no devices left. Several labs may share one."""
    for subnet in (subnet for subnet, name in _lab_networks().items() if name == network):
        if not _addresses_on(network):
            gateway.remove(network, subnet)
            docker.call("network", "rm", network)


def in_qemu(board: str) -> bool:
    return boards.find(board).board.emulator == "qemu"


def _create_arguments(board: str, address: IPv4Interface, image: str) -> list[str]:
    if in_qemu(board):
        return [_NO_SELINUX, *qemu.create_arguments(boards.find(board).board, address, image)]
    return [_NO_SELINUX, *_CAPABILITIES, *_UNCONFINED, "--cgroupns=private", "--device-cgroup-rule=a *:* rwm", image]


class Lab(NamedTuple):
    name: str

    @classmethod
    def of(cls, project: str, stack: str) -> Self:
        return cls(f"{project}-{stack}")

    @property
    def _filter(self) -> str:
        return f"--filter=label={_LAB_LABEL}={self.name}"

    @property
    def _label(self) -> str:
        return f"--label={_LAB_LABEL}={self.name}"

    def container(self, device: str) -> str:
        return f"{self.name}.{device}"

    def devices(self) -> dict[str, dict[str, Any]]:
        found = _inspected("container", "--all", self._filter)
        return {container["Name"].rpartition(".")[2]: container for container in found}

    def _require(self, device: str) -> str:
        if device not in (devices := self.devices()):
            raise Failure(f"the lab {self.name} has no device {device}; it has {', '.join(sorted(devices)) or 'none'}")
        return self.container(device)

    def _subnet(self) -> IPv4Network | None:
        network = docker.inspect("network", self.name)
        return IPv4Network(network["IPAM"]["Config"][0]["Subnet"]) if network else None

    def _firewall_drops_pod_traffic(self, image: str) -> bool:
        """Whether Docker's rules for an internal network also drop pod traffic, as where the host filters bridges."""
        bridge = "br-" + docker.call("network", "inspect", "--format={{.Id}}", self.name)[:12]
        options = ("--rm", "--network=host", "--cap-add=NET_ADMIN", _NO_SELINUX, "--entrypoint=sh", self._label)
        filters = "grep -qs 1 /proc/sys/net/bridge/bridge-nf-call-iptables || exit 0"
        rules = docker.call("run", *options, image, "-c", f"{filters}; iptables-nft-save; iptables-legacy-save; true")
        return any(bridge in rule and ("! -s" in rule or "! -d" in rule) for rule in rules.splitlines())

    def create_network(self, wanted: IPv4Network | None, avoid: Collection[IPv4Network], image: str) -> IPv4Network:
        with files.locked(cache.lock("lab")):
            if not (subnet := self._subnet()):
                subnet = addresses.free_subnet(wanted, [*_host_networks(), *avoid])
                create = ("network", "create", self._label, f"--subnet={subnet}", gateway.NO_NAT)
                docker.call(*create, "--internal", self.name)
                if self._firewall_drops_pod_traffic(image):
                    # There is still no way out: no NAT, and no default route on any device.
                    docker.call("network", "rm", self.name)
                    docker.call(*create, self.name)
            if not (_addresses_on(self.name) and gateway.start(self.name, subnet)):
                # An earlier run may have left half of one.
                gateway.remove(self.name, subnet)
                if not gateway.is_routed(subnet):
                    outer = addresses.free_subnet(None, [*_host_networks(), *avoid])
                    gateway.create(self.name, subnet, outer, image)
            return subnet

    def network_to_join(self, endpoint: str, wanted: IPv4Network | None) -> IPv4Network | None:
        """The subnet of the lab that holds the endpoint, or None if the new network `wanted` will hold it."""
        running = _lab_networks()
        subnet = next((subnet for subnet in (*running, wanted) if subnet and addresses.holds(subnet, endpoint)), None)
        if not subnet:
            labs = ", ".join(f"{name} has {subnet}" for subnet, name in running.items()) or "none is running"
            raise Failure(
                f"the API server at {endpoint} is unreachable from a lab, which has no way out; correct "
                f"`join.endpoint` to an address in the network of another stack's lab ({labs})"
            )
        if wanted not in (None, subnet):
            raise Failure(f"{endpoint} is in the lab network {subnet}; give the lab devices addresses there, or none")
        return subnet if subnet in running else None

    def create_device(
        self,
        device: str,
        address: str,
        reserved: Collection[str],
        image: str,
        board: str = BOARD,
        subnet: IPv4Network | None = None,
    ) -> str:
        """Creates the device switched off, unless it exists, and returns its address.

        `subnet` may be that of another lab.
        """
        with files.locked(cache.lock("lab")):
            existing = {name: str(found["Config"]["Labels"][_ADDRESS_LABEL]) for name, found in self.devices().items()}
            if device in existing:
                return existing[device]
            if not (subnet := subnet or self._subnet()) or not (network := _lab_networks().get(subnet)):
                raise Failure(f"the network of the lab {self.name} is gone; run `make down`, then `make up`")
            in_use = _addresses_on(network)
            if gateway.start(network, subnet):
                in_use.append(f"{gateway.address(subnet)}/{subnet.prefixlen}")
            taken = {IPv4Interface(text).ip for text in (*in_use, *reserved)}
            # On another lab's network, keep clear of the low addresses that its owner is likely to want.
            shared = network != self.name
            chosen = IPv4Interface(address) if address else addresses.free_address(subnet, taken, from_top=shared)
            if chosen.network != subnet or str(chosen) in in_use:
                raise Failure(
                    f"{chosen} is not a free address of the running lab, {subnet}; give {device} one, or none"
                )
            name = self.container(device)
            own = _create_arguments(board, chosen, image)
            docker.call("volume", "create", self._label, name)
            docker.call(
                *("create", f"--name={name}", self._label, f"--label={_ADDRESS_LABEL}={chosen}", "--tty"),
                *(f"--network={network}", f"--ip={chosen.ip}", "--dns=127.0.0.1", f"--volume={name}:/disk"),
                # A reboot ends the container, and the engine starts it again.
                *("--restart=unless-stopped", "--stop-signal=KILL", f"--label={_BOARD_LABEL}={board}", *own),
            )
            return str(chosen)

    def _put_on_medium(self, device: str, name: str, content: bytes) -> None:
        archive, member = io.BytesIO(), tarfile.TarInfo(name)
        member.size, member.mode = len(content), 0o600
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(member, io.BytesIO(content))
        docker.call("cp", "-", f"{self._require(device)}:/medium", stdin=archive.getvalue())

    def add_disk(self, device: str, serial: str) -> None:
        """Plugs a blank disk in, unless it has one of that serial. The device finds it when it next starts."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,19}", serial):
            raise Failure("a lab disk's serial has up to 20 letters, digits and hyphens; choose another")
        container, file = self._require(device), f"/disk/{serial}.disk"
        options = ("--rm", "--network=none", _NO_SELINUX, f"--volume={container}:/disk", "--entrypoint=touch")
        docker.call("run", *options, self.devices()[device]["Image"], file)

    def _read(self, device: str, path: str) -> str | None:
        try:
            return docker.call("exec", self.container(device), "cat", path)
        except CommandFailure:
            return None

    def plug_in(self, device: str, seed: Seed) -> None:
        """Inserts the stack's installer medium and switches the device on. A running system is left alone."""
        container = self._require(device)
        if in_qemu(board := self.devices()[device]["Config"]["Labels"][_BOARD_LABEL]):
            qemu.insert_stick(container, boards.find(board), seed)
            key = self._read(device, qemu.RUNNING_KEY)
        else:
            self._put_on_medium(device, "seed.json", documents.encode(seed))
            running = self._read(device, "/seed.json")
            key = running and documents.decode(running, Seed, "the seed").authorized_key
        # Restart an installer that runs with another stack's key, since it would refuse this one.
        self.power_on(device, installer=key is not None and key.strip() != seed.authorized_key.strip())

    def power_off(self, device: str) -> None:
        docker.call("stop", "-t0", self._require(device))

    def power_on(self, device: str, *, installer: bool = False) -> None:
        if installer:
            self.power_off(device)
            self._put_on_medium(device, "boot-installer", b"")
        docker.call("update", "--restart=unless-stopped", self._require(device))
        docker.call("start", self.container(device))
        if subnet := self._subnet():
            gateway.start(self.name, subnet)

    def stay_off(self, device: str) -> None:
        """Stops the engine from restarting the device, since it cannot tell a power-off from a reboot."""
        docker.call("update", "--restart=no", self._require(device))

    def remove_device(self, device: str) -> None:
        name = self.container(device)
        if found := docker.inspect("container", name):
            docker.call("rm", "--force", name)
            if (network := found["HostConfig"]["NetworkMode"]) != self.name:
                with files.locked(cache.lock("lab")):
                    _remove_if_unused(network)
        docker.call("volume", "rm", "--force", name)

    def remove(self) -> None:
        for device in self.devices():
            self.remove_device(device)
        for container in docker.call("ps", "--all", "--quiet", self._filter).split():
            docker.call("rm", "--force", container)
        for name in docker.call("volume", "ls", "--quiet", self._filter).split():
            docker.call("volume", "rm", name)
        with files.locked(cache.lock("lab")):
            _remove_if_unused(self.name)
