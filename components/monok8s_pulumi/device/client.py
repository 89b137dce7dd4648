"""The workstation's only way to a node: typed calls over SSH."""

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import yaml

from monok8s.base import documents, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable
from monok8s.cluster.rules.membership import Enrolment
from monok8s.etcd.rules import copies
from monok8s.etcd.rules.quorum import Member
from monok8s.install.rules import install
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.observe.rules.report import Report
from monok8s.observe.status import DeviceStatus
from monok8s.release.rules.manifest import Catalog
from monok8s_pulumi.device.etcd import Etcd, EtcdOfProtocol0
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.workstation import routes
from monok8s_pulumi.workstation.keys import StackKeys

_ENROL_TIME = 1800


class DiskUse(NamedTuple):
    """In bytes."""

    root: int
    data_total: int
    data_free: int
    etcd: int


class NodeClient:
    """Only the modules of this package use `ssh`. They alone know command lines, and what each `protocol` lacks."""

    def __init__(
        self, keys: StackKeys, host: Host, *, or_installer: bool = False, or_keys: Iterable[StackKeys] = ()
    ) -> None:
        self.keys, self.host, self.name = keys, host, host.name
        self.ssh = Connection(keys, host, or_installer, tuple(or_keys))

    def or_installer(self) -> "NodeClient":
        """The same device, which may also answer from its installer or its rescue system."""
        return NodeClient(self.keys, self.host, or_installer=True)

    # What it is.

    def status(self) -> DeviceStatus:
        status = self.ssh.ask(DeviceStatus, "status")
        self.protocol = status.protocol
        return status

    @cached_property
    def protocol(self) -> int:
        """That of its last status: 0 for a node of 3631a2f."""
        return self.status().protocol

    def report(self) -> Report:
        return self.ssh.ask(Report, "report")

    def config(self) -> NodeConfig:
        """Reads its cluster.env."""
        return clusterenv.parse_stored(self.ssh.read(paths.CLUSTER_ENV), f"the cluster.env of {self.name}")

    def release(self) -> ReleaseInfo:
        return documents.decode(self.ssh.read(paths.RELEASE), ReleaseInfo, f"the release of {self.name}")

    def disk_use(self, *, control_plane: bool) -> DiskUse:
        _, root, data = (line.split() for line in self.ssh.run("df", "-Pk", "/", str(paths.STATE)).splitlines())
        etcd = self.ssh.run("du", "-sk", f"{paths.ETCD}/.").split()[0] if control_plane else 0
        return DiskUse(*(1024 * int(blocks) for blocks in (root[1], data[1], data[3], etcd)))

    def authorized_keys(self) -> list[str]:
        """The keys that may log in, apart from the stack's own."""
        return self.ssh.read(paths.AUTHORIZED_KEYS).decode().splitlines()[1:]

    def print_check(self, *, as_json: bool) -> int:
        """Runs its self-check on this terminal, and returns the exit status."""
        return self.ssh.interactive(["ctl", "check", *["--json"] * as_json])

    def shell(self, command: list[str]) -> int:
        """Runs the user's own command, or a shell, on this terminal."""
        return self.ssh.interactive(command)

    # Power.

    def reboot(self) -> None:
        self.ssh.run("reboot")

    def power_off(self) -> None:
        self.ssh.run("poweroff")

    # Its installer.

    def needs_flash(self, claim: install.Claim) -> bool:
        """False if the disk already holds this device. Raises if the installer refuses the disk."""
        return self.ssh.run("ctl", "installer", "check", request=claim).decode().strip() != install.Verdict.KEEP.name

    def flash(self, request: install.FlashRequest, images: Iterable[bytes]) -> None:
        self.ssh.run("ctl", "installer", "flash", request=request, then=images, relay=True)

    def leave_installer(self) -> None:
        self.ssh.run("ctl", "installer", "reboot", relay=True)

    # Its release repository. Those calls that send much are in `uploads`.

    def catalog(self) -> Catalog:
        return self.ssh.ask(Catalog, "depot", "list")

    def keep_releases(self, ids: Iterable[str]) -> Catalog:
        """Drops all others, and the damaged ones."""
        return self.ssh.ask(Catalog, "depot", "keep", request=list(ids))

    # Its cluster.

    def pki_file(self, name: str) -> bytes:
        return self.ssh.read(paths.PKI / name)

    def admin_kubeconfig(self) -> str:
        text = self.ssh.read(paths.ADMIN_CONF).decode()
        if not (proxy := routes.proxy_url(self.host.address)):
            return text
        document = yaml.safe_load(text)
        document["clusters"][0]["cluster"]["proxy-url"] = proxy
        return yaml.safe_dump(document)

    def api_get(self, path: str) -> dict[str, Any]:
        """Reads from the API with the kubelet's credentials."""
        options = (f"--kubeconfig={paths.KUBELET_CONF}", "--request-timeout=10s")
        return dict(json.loads(self.ssh.run("kubectl", "get", f"--raw={path}", *options)))

    def api_metrics(self) -> str:
        """Those of this control plane's own API server, whichever one holds the cluster's endpoint."""
        server = f"--server=https://{self.host.address}:{names.API_PORT}"
        options = (server, f"--kubeconfig={paths.ADMIN_CONF}", "--request-timeout=10s")
        return self.ssh.run("kubectl", "get", "--raw=/metrics", *options).decode()

    def invite(self, *, control_plane: bool) -> Enrolment:
        """Makes what another node needs to join this control plane's cluster."""
        return self.ssh.ask(Enrolment, "invite", *["--control-plane"] * control_plane)

    def enrol(self, enrolment: Enrolment) -> None:
        """Has it form, join or restore a cluster. A lost connection is tried again."""
        once_reachable(lambda: self.ssh.run("ctl", "enrol", request=enrolment, relay=True), timeout=_ENROL_TIME)

    def use_endpoint(self, endpoint: str, virtual_ip: str, *, only_prepare: bool = False) -> None:
        options = (f"--virtual-ip={virtual_ip}", *["--prepare"] * only_prepare)
        self.ssh.run("ctl", "endpoint", endpoint, *options, relay=True)

    def update_node(self) -> None:
        """Has it write its release and labels to its Node, as a boot does."""
        self.ssh.run("ctl", "init", "reach-cluster,node")

    def etcd_members(self) -> list[Member]:
        return self.ssh.ask(list[Member], "etcd", "members")

    def remove_etcd_member(self, member: Host) -> None:
        self.ssh.run("ctl", "etcd", "remove", request=(member.name, member.address), relay=True)

    def defragment_etcd(self) -> None:
        if not self.protocol:
            raise Failure(f"{self.name} runs an older release, which cannot do that; run `etcdctl defrag` there")
        self.ssh.run("ctl", "etcd", "defrag", relay=True)

    def snapshot_copy(self, name: str) -> bytes:
        """Reads the backup file that a worker keeps of that snapshot."""
        return self.ssh.read((paths.BACKUPS / name).with_suffix(copies.SUFFIX))

    @cached_property
    def etcd(self) -> Etcd:
        """Its part in a backup or a restore."""
        return Etcd(self.ssh) if self.protocol else EtcdOfProtocol0(self.ssh)

    def retire(self) -> None:
        """Stops its pods for good, and keeps its data."""
        self.ssh.run("ctl", "leave", "retire")

    def reset(self) -> None:
        """Takes a worker out of its cluster."""
        self.ssh.run("ctl", "reset")

    def abandon(self) -> None:
        """Erases its part of a cluster, etcd's data too, and tells no other member."""
        self.ssh.run("ctl", "leave", "abandon")

    def reboot_to_rescue(self) -> None:
        self.ssh.run("ctl", "leave", "rescue")
