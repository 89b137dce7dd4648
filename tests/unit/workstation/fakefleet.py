"""Fake nodes for NodeClient, and the cluster that they form. Each refuses what the node's own code refuses.

They answer in place of SSH, so the client's own calls and its choices by `protocol` are under test too.
"""

import socket
from types import SimpleNamespace

from msgspec.structs import replace

from monok8s.base import documents, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.cluster.rules.membership import Enrolment
from monok8s.etcd.rules import quorum
from monok8s.etcd.rules.backups import Facts
from monok8s.install.rules import install
from monok8s.kube.api import Api, ApiFailure
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.resources import Metadata, Upgrade, UpgradeSpec
from monok8s.observe.status import PROTOCOL, DeviceStatus
from monok8s.upgrade.rules.journal import Stage
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.device.ssh import Connection, Host, Stranger
from monok8s_pulumi.kube import access, removednodes
from monok8s_pulumi.steps import membership
from monok8s_pulumi.steps.requests import Flashed, FlashOrder
from unit.node.cluster.test_kubeadm_files import release
from unit.node.rig import BOARD
from unit.workstation.fakes import KEYS, NEW, node

FINGERPRINT = "disk-0123456789ab"
OURS = {names.STACK_LABEL: KEYS.stack_id, names.GENERATION_LABEL: "1"}


def installed(name, stack=KEYS.stack_id, finished=True):
    identity = install.Identity(stack=stack, device=name, generation=1)
    return install.Install(identity=identity, nonce="earlier", finished=finished)


class FakeNode:
    """A blank device in its installer. It is a control plane if its name begins with cp."""

    def __init__(self, fleet, name, address):
        self.fleet, self.name, self.host = fleet, name, Host(name=name, address=address)
        self.is_plane = name.startswith("cp")
        role, network = ("control-plane" if self.is_plane else "worker"), Network(hostname=name)
        self.config = NodeConfig(cluster_role=role, network=replace(network, management_cidr=f"{address}/24"))
        blank = dict.fromkeys(("board", "endpoint", "stack_id", "install", "settings"), "")
        self.flashed = Flashed(host=self.host, role=role, **blank)
        # What it reports once it runs. `system` is "installer", "rescue", "slot" or "off".
        self.status, self.system = DeviceStatus(protocol=PROTOCOL, serial="MT-1", release=NEW, boot_id="0"), "installer"
        self.ca, self.staged, self.written, self.profile = b"ours", None, [], None
        # Faults. `lease` is the address that DHCP gives its installer, and `refuses` has the last words of commands.
        self.stranger, self.lease, self.drops, self.boots, self.after_boot, self.refuses = False, "", 0, True, {}, ()

    def set(self, **fields):
        self.status = replace(self.status, **fields)

    def order(self, **changes):
        usual = {"recipe": Recipe(id=NEW, image=ImageConfig()), "board": "mono-gateway", "disk": "/dev/mmcblk0"}
        usual |= {"generation": 1, "wipe": "", "authorized_keys": (), "depots": (), "lab": ""}
        return FlashOrder(**usual | {"keys": KEYS, "node": self.config} | changes)

    @property
    def address(self):
        return self.lease if self.lease and self.system == "installer" else self.host.address

    def _did(self, what):
        self.fleet.done.append(f"{what} {self.name}")

    def _register(self):
        labels = self.config.node_labels | ({names.CONTROL_PLANE_LABEL: ""} if self.is_plane else {})
        own = {"labels": labels, "address": self.address, "boot_id": self.status.boot_id}
        self.fleet.listed[self.name] = node(self.name, self.status.release, **own)

    def become_member(self):
        self.set(member=True, attempted=True, bootstrapped=True)
        self._register()
        if self.is_plane:
            self.fleet.etcd.add(self.name)

    def _erase(self):
        self.set(member=False, attempted=False, bootstrapped=False, retired=False, etcd_lost="", hop=None)

    def _installer(self, task, request, then):
        claim = request.claim if task == "flash" else request
        if task == "reboot":
            self.system = "slot" if self.boots and self.status.install.finished else self.system
            return b""
        survey = install.Survey(
            install=self.status.install, holds_data=bool(self.status.install), fingerprint=FINGERPRINT
        )
        verdict = install.judge(claim, survey)
        if task == "flash":
            self._erase()
            self.set(install=install.Install(identity=claim.identity, nonce="new", finished=not self.drops))
            if self.drops:
                self.drops -= 1
                raise Unreachable("the connection was closed")
            self.config = clusterenv.parse(request.cluster_env.encode(), "cluster.env")
            self.written.append((request, b"".join(then)))
            self._did("flash")
        return verdict.name.encode() + b"\n"

    def _members(self):
        if self.name not in self.fleet.etcd or not self.is_serving:
            raise Failure("its etcd does not answer")
        members = map(self.fleet.devices.get, sorted(self.fleet.etcd))
        return [quorum.Member(name=n.name, id="1", address=n.address, healthy=n.is_serving) for n in members]

    @property
    def is_serving(self):
        return self.system == "slot" and self.status.bootstrapped

    def _enrol(self, enrolment):
        if self.status.retired:
            raise Failure("its stack has removed it from the cluster")
        if not self.status.member and enrolment.restore:
            if not self.staged:
                raise Failure("this node has been given no backup; run `monok8s restore` again")
            self.ca = self.fleet.ca = self.staged.pki["ca.crt"]
            self.fleet.etcd, self.staged = set(), None
        elif not self.status.member:
            if not enrolment.token or self.name in self.fleet.kept_out or self.name in self.fleet.etcd:
                raise Failure("kubeadm join has failed")
            self.ca = self.fleet.ca
        self.become_member()

    def _reset(self, *, abandon):
        if (hop := self.status.hop) and hop.is_open and not (abandon and hop.stage is Stage.COMMITTED):
            raise Failure(f"the node upgrade to {hop.release} has not ended")
        if not abandon and self.fleet.etcd == {self.name}:
            raise Failure("this node holds the only copy of its cluster's etcd")
        self._erase()

    def _file(self, path):
        files = {
            paths.CLUSTER_ENV: clusterenv.render(self.config).encode(),
            paths.RELEASE: documents.encode(replace(release(), board=BOARD)),
            paths.AUTHORIZED_KEYS: KEYS.access.public.encode(),
        }
        if self.status.member:
            files |= {paths.PKI / "ca.crt": self.ca} | ({paths.ADMIN_CONF: b"admin"} if self.is_plane else {})
        return next((content for file, content in files.items() if str(file) == path), None)

    def _read(self, command):
        """None for a command that changes something."""
        match command:
            case ("cat", path):
                if (content := self._file(path)) is None:
                    raise Failure(f"cat: {path}: No such file or directory")
                return content
            case ("ctl", "status"):
                return documents.encode(self.status)
            case ("ctl", "etcd", "members"):
                return documents.encode(self._members())
            case ("ctl", "backup", "facts") if self.status.protocol:
                return documents.encode(Facts(held=()))
            case ("find", *_):
                return b""
            case ("sh", "-c", script, *_) if "-f " in script and "pkill" not in script:
                return b""
        return None

    def _change(self, command, request):
        match command:
            case ("reboot",):
                self.set(boot_id=self.status.boot_id + "+")
                if self.status.member and not self.status.retired:
                    self.become_member()
                self.set(**self.after_boot)
            case ("poweroff",):
                self.system = "off"
            case ("ctl", "configure") if not self.status.protocol:
                self.profile = request
            case ("ctl", "settings", "put"):
                self.profile = getattr(request, "profile", None) or self.profile
            case ("ctl", "invite", *_):
                self._members()
                return documents.encode(Enrolment(token="token"))
            case ("ctl", "enrol"):
                self._enrol(request)
            case ("ctl", "init", _):
                self._register()
            case ("ctl", "etcd", "remove"):
                quorum.require_removable(quorum.voters(self._members()), [request[0]])
                self.fleet.etcd.discard(request[0])
            case ("ctl", "leave", "retire"):
                self.set(retired=True, bootstrapped=False)
            case ("ctl", "leave", "rescue"):
                if self.is_plane and self.status.member and not self.status.retired:
                    raise Failure("it holds etcd's data, and no other control plane has taken its place")
                self.system = "rescue"
            case ("ctl", "leave", "abandon") | ("ctl", "reset"):
                self._reset(abandon="abandon" in command)
            case ("ctl", "backup", "stage"):
                self.staged = request
            case ("ctl", "backup", "before-restore"):
                self.set(bootstrapped=False)
                return b"kept\n"
            case ("rc-service", "--ifstopped", "bootstrap", "start"):
                self.set(bootstrapped=self.status.member)
            case _:
                raise Failure(f"invalid choice: {command}")
        return b""

    def run(self, command, request, then):
        if command[-1] in self.refuses:
            raise Failure(f"{command[-1]} has failed")
        if self.system != "slot":
            if command == ("ctl", "status"):
                rescue = self.system == "rescue"
                return documents.encode(DeviceStatus(installer=True, rescue=rescue, serial=self.status.serial))
            if command[:2] != ("ctl", "installer"):
                raise Failure("this is the installer")
            return self._installer(command[2], request, then)
        if (answer := self._read(command)) is None:
            answer = self._change(command, request)
            # As in "retire w1", or "etcd-remove cp2 on cp1".
            word = next(word for word in command if word not in ("ctl", "leave", "backup"))
            self._did(f"etcd-remove {request[0]} on" if word == "etcd" else word)
        return answer


class FakeFleet:
    """The nodes, and their cluster's API. `done` has every change, in order."""

    namespace = names.NAMESPACE

    def __init__(self, monkeypatch, clock):
        self.devices, self.listed, self.etcd, self.kept_out, self.done = {}, {}, set(), set(), []
        self.ca, self.running_pods, self.budget_allows, self.proxy, self.build_time = b"ours", {}, True, "v1.34.3", 0
        self.taints = {}

        def build(*_):
            clock.sleep(self.build_time)
            return SimpleNamespace(manifest=None, images=lambda: [b"kernel", b"root"])

        def run(connection, *command, request=None, then=(), relay=False):
            return self._run(connection, command, request, then)

        monkeypatch.setattr(Connection, "run", run)
        monkeypatch.setattr(socket, "create_connection", self._connect)
        monkeypatch.setattr(bundles, "ensure", build)
        monkeypatch.setattr(Api, "of_kubeconfig", lambda _: self)
        monkeypatch.setattr(access, "connect", lambda _: self)
        monkeypatch.setattr(membership, "wait_until_working", lambda _, name, *__: self.listed[name])

    def __getitem__(self, name):
        return self.devices[name]

    def blank(self, name):
        self.devices[name] = FakeNode(self, name, f"127.0.0.{len(self.devices) + 2}")
        return self[name]

    def running(self, name, **status):
        """Flashed by this stack, and in no cluster."""
        device = self.blank(name)
        device.system, device.config = "slot", replace(device.config, node_labels=OURS)
        device.set(**{"install": installed(name)} | status)
        return device

    def form(self, *names, **status):
        for name in names:
            self.running(name, **status).become_member()

    def planes(self, *without):
        return tuple(d.flashed for d in self.devices.values() if d.is_plane and d.name not in without)

    def _at(self, address):
        return next((d for d in self.devices.values() if d.address == address and d.system != "off"), None)

    def _connect(self, address, timeout):
        if not self._at(address[0]):
            raise ConnectionRefusedError
        return SimpleNamespace(close=lambda: None)

    def _run(self, connection, command, request, then):
        host = connection.host
        if not (device := self._at(host.address)):
            raise Unreachable(f"{host.name} does not answer")
        if device.stranger or not (
            connection.or_installer if device.system == "installer" else device.name == host.name
        ):
            raise Stranger("it has another host key")
        try:
            return device.run(command, request, then)
        except Unreachable:
            raise
        except Failure as failure:
            raise Failure(f"{host.name}: {failure}") from None

    # The API.

    def nodes(self):
        return list(self.listed.values())

    def upgrades(self):
        return [Upgrade(metadata=Metadata(), spec=UpgradeSpec(desired_version=NEW))]

    def upgrade(self, name):
        return name == "monok8s"

    def annotate_upgrade(self, _, __, value):
        self.done.append(f"noted {value}")

    def all_progress(self):
        return {}

    def addons(self):
        return [{"spec": {"template": {"spec": {"containers": [{"image": f"localhost/kube-proxy:{self.proxy}"}]}}}}]

    def pods_on(self, name):
        own = {"namespace": "default", "resourceVersion": "0", "ownerReferences": [{"kind": "Job", "controller": True}]}
        return [{"metadata": own | {"name": pod, "uid": pod}} for pod, on in self.running_pods.items() if on == name]

    def items(self, listing):
        if listing.path.endswith("/validatingadmissionpolicies"):
            return [{"metadata": {"name": removednodes.PREFIX + name}} for name in self.kept_out]
        return self.pods_on(listing.fields.removeprefix("spec.nodeName="))

    def pages(self, listing):
        # A version of 0 starts no watch.
        return [{"metadata": {"resourceVersion": "0"}, "items": self.items(listing)}]

    def evict(self, namespace, name):
        if not self.budget_allows:
            raise ApiFailure("its disruption budget forbids it", 429)
        del self.running_pods[name]
        self.done.append(f"evict {name}")

    def cordon_for_good(self, name):
        self.done.append(f"cordon {name}")

    def begin_drain(self, name, boot_id):
        self.done.append(f"cordon {name}")

    def end_drain(self, name):
        self.done.append(f"uncordon {name}")

    def change_taints(self, name, before, after):
        if name not in self.listed:
            return f"{name} has no Node"
        self.taints[name] = [taint for taint in self.taints.get(name, ()) if taint not in (*before, *after)] + after
        return None

    def apply(self, manifest, _):
        name = manifest["metadata"]["name"]
        if manifest["kind"] == "Node":
            self.listed.setdefault(name, node(name))
            self.listed[name] = replace(self.listed[name], labels=manifest["metadata"]["labels"])
            self.done.append(f"restore {name}")
        elif manifest["kind"] == "ValidatingAdmissionPolicy":
            self.kept_out.add(name := name.removeprefix(removednodes.PREFIX))
            self.done.append(f"keep out {name}")

    def delete(self, listing, name):
        if listing.path.endswith("/validatingadmissionpolicies"):
            self.kept_out.remove(name := name.removeprefix(removednodes.PREFIX))
            self.done.append(f"let in {name}")

    def delete_node(self, name):
        del self.listed[name]
        self.done.append(f"delete {name}")
