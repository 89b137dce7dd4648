"""One look at a stack's devices and its cluster. Whatever does not answer is noted, and the rest goes on."""

import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

from cryptography import x509
from msgspec.structs import replace

from monok8s.base.documents import Document, Record
from monok8s.base.errors import Failure
from monok8s.cluster.rules.certificates import Certificate
from monok8s.kube.kubeconfig import parse
from monok8s.model.nodes import Node
from monok8s.model.resources import Progress, UpgradeStatus
from monok8s.observe.rules.report import Etcd, Report
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.kube import access
from monok8s_pulumi.operations import nodesettings
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps import health
from monok8s_pulumi.steps.requests import Flashed


class Concern(Record, frozen=True, kw_only=True):
    kind: str
    # Empty for the cluster as a whole.
    device: str = ""
    message: str


class Device(Record, frozen=True, kw_only=True):
    name: str
    role: str
    address: str
    # As the table has it.
    node: str = "unknown"
    status: DeviceStatus | None = None
    report: Report | None = None
    # Why it has no status, or else no report.
    fault: str = ""
    # Seconds ahead of this workstation.
    clock_offset: int = 0
    settings_notes: tuple[str, ...] = ()
    # What keeps it from working as a node.
    problem: Concern | None = None


class Cluster(Record, frozen=True, kw_only=True):
    # Why the API has said nothing.
    fault: str = ""
    nodes: dict[str, str] = {}
    # With the fix, if any of monok8s's CRDs is missing.
    deleted_crds: str = ""
    rollouts: dict[str, UpgradeStatus] = {}
    hops: dict[str, Progress] = {}
    kubeconfig: Certificate | None = None


class Overview(Document, frozen=True, kw_only=True):
    time: datetime
    devices: tuple[Device, ...]
    cluster: Cluster = Cluster()
    warnings: tuple[Concern, ...] = ()

    @property
    def reports(self) -> dict[str, Report]:
        return {device.name: device.report for device in self.devices if device.report}

    @property
    def etcd(self) -> Etcd | None:
        """As the control plane sees it that reaches the most members."""
        views = [report.etcd for report in self.reports.values() if report.etcd]
        return max(views, key=lambda view: sum(member.healthy for member in view.members), default=None)


def _ask_device(flashed: Flashed, client: NodeClient, receipts: list[str]) -> Device:
    device = Device(name=flashed.host.name, role=flashed.role, address=flashed.host.address)
    try:
        status = client.or_installer().status()
        notes = nodesettings.notes(device.name, status.settings, receipts) if status.settings else []
        device = replace(device, status=status, settings_notes=tuple(notes))
        if not status.release:
            return device
        report = client.report()
    except Failure as failure:
        return replace(device, fault=str(failure))
    return replace(device, report=report, clock_offset=int((report.time - datetime.now(UTC)).total_seconds()))


def _own_certificate(text: str) -> Certificate | None:
    with suppress(Failure, ValueError, KeyError):
        found = x509.load_pem_x509_certificate(base64.b64decode(parse(text).user["client-certificate-data"]))
        return Certificate(
            name="kubeconfig", not_before=found.not_valid_before_utc, not_after=found.not_valid_after_utc
        )
    return None


def _ask_cluster(stack: Stack) -> tuple[Cluster, list[Node] | None]:
    certificate = None
    try:
        certificate = _own_certificate(text := stack.kubeconfig)
        api = access.connect(text)
        nodes, deleted = api.nodes(), health.deleted_crds(api, external=bool(stack.results("join-cluster")))
        upgrades, hops = ([], {}) if deleted else (api.upgrades(), api.all_progress())
    except Failure as failure:
        return Cluster(fault=str(failure), kubeconfig=certificate), None
    cluster = Cluster(
        deleted_crds=deleted,
        nodes={node.name: ("Ready" if node.ready else "NotReady") + ",cordoned" * node.cordoned for node in nodes},
        rollouts={upgrade.name: upgrade.status for upgrade in upgrades if stack.owns(upgrade.name)},
        hops={name: hop for name, hop in hops.items() if stack.owns(hop.spec.source_ref.name)},
        kubeconfig=certificate,
    )
    return cluster, nodes


def _problem(device: Device, nodes: list[Node] | None) -> Concern | None:
    name, status = device.name, device.status
    node = next((node for node in nodes or () if node.name == name), None)
    found: health.Problem | None
    if not status:
        found = health.no_answer(name, device.fault)
    elif nodes is None:
        found = health.of_device(name, status)
    else:
        found = health.of_member(name, device.role, status, node) or (None if node else health.not_joined(name))
    return Concern(kind=found.kind, device=name, message=found.message) if found else None


def take(stack: Stack) -> Overview:
    """With no warnings yet."""
    if not (flashed := stack.devices):
        raise Failure(f"the stack {stack.name} has no device yet; run `pulumi up`")
    receipts = stack.results("settings")
    with ThreadPoolExecutor(16) as pool:
        asking = pool.submit(_ask_cluster, stack)
        answers = [pool.submit(_ask_device, each, stack.client(name), receipts) for name, each in flashed.items()]
        devices, (cluster, nodes) = [answer.result() for answer in answers], asking.result()
    devices = [replace(device, problem=_problem(device, nodes)) for device in devices]
    if not cluster.fault:
        devices = [replace(device, node=cluster.nodes.get(device.name, "not joined")) for device in devices]
    return Overview(time=datetime.now(UTC).replace(microsecond=0), devices=tuple(devices), cluster=cluster)
