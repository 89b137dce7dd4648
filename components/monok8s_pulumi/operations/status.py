"""`monok8s status`: each device in its own words and in the cluster's, the rollout, and what needs a hand."""

import sys
import time
from collections.abc import Iterator
from typing import NoReturn

from msgspec.structs import replace

from monok8s.base import documents
from monok8s.etcd.rules.quorum import Member
from monok8s.observe.rules.report import Report
from monok8s.upgrade.rules.journal import Stage
from monok8s_pulumi.operations import overview, warnings
from monok8s_pulumi.operations.overview import Device, Overview
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.operations.warnings import moment, size
from monok8s_pulumi.steps.follow import last_logs
from monok8s_pulumi.workstation.table import aligned

_CLEAR = "\x1b[H\x1b[2J"


def _note(device: Device) -> str:
    if not (status := device.status):
        return "unreachable"
    if status.locked:
        return f"its data is locked; run `monok8s unlock {device.name}`"
    if status.rescue:
        return "in its rescue system; raising its `generation` reinstalls it"
    if status.installer:
        return "in the installer"
    if status.retired:
        return "retired: its stack has removed it from the cluster"
    waiting = status.waiting and f"waiting: {status.waiting}"
    if (upgrade := status.hop) and upgrade.stage is not Stage.FINISHED:
        # A failed upgrade stays on record, and must not hide what holds this boot up.
        return f"{waiting and waiting + '. '}upgrade to {upgrade.release}: {upgrade.stage}. {upgrade.detail}"
    return waiting or status.last_failure or ("" if status.bootstrapped else "starting")


def _row(device: Device) -> list[str]:
    running = (device.status.release or "-", device.status.slot or "-") if device.status else ("-", "-")
    return [device.name, device.role, device.address, *running, device.node, _note(device).partition("\n")[0]]


def _upkeep_row(name: str, report: Report) -> list[str]:
    ends = [held.not_after for held in report.certificates if not held.authority]
    snapshots = report.backups.snapshots if report.backups else ()
    return [
        name,
        f"{size(report.data.free_bytes)} of {size(report.data.total_bytes)}" if report.data else "-",
        f"{report.emmc.used_percent} %" if report.emmc else "-",
        f"{max(zone.celsius for zone in report.temperatures):.0f} C" if report.temperatures else "-",
        f"{min(ends):%Y-%m-%d}" if ends else "-",
        str(len(snapshots)) if report.backups else "-",
    ]


def _member(member: Member) -> str:
    part = "learner" if member.learner else "leader" if member.leader else "follower"
    state = part if member.healthy else "unhealthy" if member.version else "down"
    details = [state, member.version, size(member.database_bytes)] if member.version else [state]
    return f"{member.name or member.address} ({', '.join(details)})"


def _cluster(seen: Overview) -> Iterator[str]:
    reports, cluster = seen.reports, seen.cluster
    if seen.etcd:
        yield f"etcd: {', '.join(map(_member, seen.etcd.members))}"
    yield from (f"Virtual IP: {report.virtual_ip} on {name}" for name, report in reports.items() if report.virtual_ip)
    ends = [held.not_after for report in reports.values() for held in report.certificates if held.authority]
    dates = [f"CA until {min(ends):%Y-%m-%d}"] if ends else []
    dates += [f"kubeconfig until {cluster.kubeconfig.not_after:%Y-%m-%d}"] if cluster.kubeconfig else []
    if dates:
        yield f"Certificates: {', '.join(dates)}"
    if schedule := next((report.backups.schedule for report in reports.values() if report.backups), None):
        plan = f"every {schedule.every}, {schedule.keep} kept" if schedule.keep else "not scheduled"
        last = warnings.last_backup(seen)
        yield f"Backups: {plan}; " + (f"the last at {moment(last[0])} on {last[1]}" if last else "none yet")
    if cluster.fault:
        yield f"Cluster: {cluster.fault}"
    yield from (f"Rollout {name}: {of.phase or 'Pending'}: {of.message}" for name, of in cluster.rollouts.items())


def text(seen: Overview) -> str:
    upkeep = [_upkeep_row(name, report) for name, report in seen.reports.items()]
    paragraphs = [
        aligned([["NAME", "ROLE", "ADDRESS", "RELEASE", "SLOT", "NODE", ""], *map(_row, seen.devices)]),
        aligned([["NAME", "DATA FREE", "WEAR", "HEAT", "CERTIFICATES", "BACKUPS"], *upkeep]) if upkeep else [],
        [*(note for device in seen.devices for note in device.settings_notes), *_cluster(seen)],
        *([paragraph] for paragraph in last_logs(seen.cluster.hops)),
        [f"Warning: {warning.device and warning.device + ': '}{warning.message}" for warning in seen.warnings],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def look(stack: Stack) -> Overview:
    seen = overview.take(stack)
    return replace(seen, warnings=warnings.of(seen))


def report(stack: Stack, *, as_json: bool = False) -> str:
    seen = look(stack)
    return documents.encode(seen).decode() if as_json else text(seen)


def watch(stack: Stack, seconds: float, *, as_json: bool) -> NoReturn:
    while True:
        if as_json:
            print(report(stack, as_json=True), flush=True)
        else:
            seen = look(stack)
            print(f"{_CLEAR * sys.stdout.isatty()}{seen.time:%Y-%m-%d %H:%M:%S} UTC\n\n{text(seen)}\n", flush=True)
        time.sleep(seconds)
