"""What the agent and the controller tell Prometheus."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from monok8s.model.nodes import Node
from monok8s.model.policy import duration
from monok8s.model.resources import Progress, Step, Upgrade, UpgradePhase
from monok8s.observe.rules.report import Report
from monok8s.upgrade.rules.journal import Stage
from monok8s.upgrade.rules.reporting import Host
from monok8s.upgrade.rules.state import Seen

AGENT_PORT, CONTROLLER_PORT = 7490, 7491
PREFIX = "monok8s_"
MEANINGS = {
    "turns_total": "Turns of the program's loop.",
    "turn_failures_total": "Turns that failed, as they do while the API is unavailable.",
    "last_success_timestamp_seconds": "When a turn last succeeded.",
    "host_readable": "Whether the agent can read that part of its host's state.",
    "node_info": "The release and slot that the node runs.",
    "node_bootstrapped": "Whether ctl init has finished.",
    "hop_stage": "1 for the stage of the node's last upgrade.",
    "data_size_bytes": "The size of the data partition.",
    "data_free_bytes": "What is free of it.",
    "data_free_inodes": "How many more files it can hold.",
    "data_read_only": "Whether it takes no writes.",
    "data_errors": "Filesystem errors since its last check.",
    "data_repair": "1 for each outcome of a check that has not been acknowledged.",
    "emmc_life_used_ratio": "An upper bound of the eMMC's wear.",
    "emmc_reserve_low": "Whether it is running out of spare blocks.",
    "temperature_celsius": "The temperature of a thermal zone.",
    "certificate_expiry_timestamp_seconds": "When a certificate expires.",
    "etcd_member_healthy": "Whether a member answers this node, with no alarm.",
    "etcd_database_bytes": "The size of a member's database.",
    "etcd_quota_bytes": "The size at which this node's member refuses writes.",
    "backup_last_timestamp_seconds": "When this node last took a snapshot; 0 for never.",
    "backup_interval_seconds": "How often one is scheduled; absent for never.",
    "controller_leader": "Whether this controller acts. Only then has it the metrics below.",
    "upgrade_phase": "1 for the phase of an OSUpgrade.",
    "cluster_node_info": "The release that a Node says it runs.",
    "cluster_node_ready": "Whether the Node is Ready.",
    "cluster_node_step": "1 for what the controller asks of the node.",
}


class Sample(NamedTuple):
    name: str
    value: float
    labels: Mapping[str, str] = {}


Source = Callable[[], Iterable[Sample]]


def _one_of(name: str, label: str, states: Iterable[str], present: str, **labels: str) -> Iterator[Sample]:
    """The others are there as 0, so that an alert ends at once."""
    return (Sample(name, state == present, labels | {label: state}) for state in states)


def of_host(node: str, host: Host) -> Iterator[Sample]:
    yield Sample("node_info", 1, {"node": node, "release": host.release, "slot": host.slot})
    yield Sample("node_bootstrapped", host.bootstrapped)
    yield from _one_of("hop_stage", "stage", Stage, host.journal.stage if host.journal else "")


def of_report(report: Report) -> Iterator[Sample]:
    for part in report.faults:
        yield Sample("host_readable", 0, {"part": part})
    if data := report.data:
        yield Sample("data_size_bytes", data.total_bytes)
        yield Sample("data_free_bytes", data.free_bytes)
        yield Sample("data_free_inodes", data.free_inodes)
        yield Sample("data_read_only", data.read_only)
        yield Sample("data_errors", data.errors)
    for repair in report.data_repairs:
        yield Sample("data_repair", 1, {"outcome": repair.outcome})
    if report.emmc:
        yield Sample("emmc_life_used_ratio", report.emmc.used_percent / 100)
        yield Sample("emmc_reserve_low", report.emmc.reserve_low)
    for zone in report.temperatures:
        yield Sample("temperature_celsius", zone.celsius, {"sensor": zone.sensor})
    for held in report.certificates:
        labels = {"name": held.name, "authority": str(held.authority).lower()}
        yield Sample("certificate_expiry_timestamp_seconds", held.not_after.timestamp(), labels)
    if report.etcd:
        yield Sample("etcd_quota_bytes", report.etcd.quota_bytes)
        for member in report.etcd.members:
            labels = {"member": member.name or member.address}
            yield Sample("etcd_member_healthy", member.healthy, labels)
            if member.database_bytes:
                yield Sample("etcd_database_bytes", member.database_bytes, labels)
    if backups := report.backups:
        taken = (snapshot.taken.timestamp() for snapshot in backups.snapshots if snapshot.taken <= report.time)
        yield Sample("backup_last_timestamp_seconds", max(taken, default=0))
        if backups.schedule.keep:
            yield Sample("backup_interval_seconds", duration(backups.schedule.every).total_seconds())


def of_controller(seen: Seen | None) -> Iterator[Sample]:
    yield Sample("controller_leader", seen is not None)
    if seen:
        yield from of_cluster(seen.upgrades, [node for _, node in sorted(seen.nodes.items())], seen.progress)


def of_cluster(
    upgrades: Sequence[Upgrade], nodes: Sequence[Node], progress: Mapping[str, Progress]
) -> Iterator[Sample]:
    for upgrade in upgrades:
        phase = upgrade.status.phase or UpgradePhase.PENDING
        yield from _one_of("upgrade_phase", "phase", UpgradePhase, phase, upgrade=upgrade.name)
    for node in (node for node in nodes if node.managed):
        yield Sample("cluster_node_info", 1, {"node": node.name, "release": str(node.release or "")})
        yield Sample("cluster_node_ready", node.ready, {"node": node.name})
        step = progress[node.name].spec.step if node.name in progress else Step.IDLE
        yield from _one_of("cluster_node_step", "step", Step, step, node=node.name)
