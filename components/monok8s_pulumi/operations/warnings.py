"""What `monok8s status` warns of. Each warning says what to do."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from monok8s.base.errors import Failure
from monok8s.base.units import GIB, MIB
from monok8s.cluster.rules.certificates import Certificate
from monok8s.etcd.rules.quorum import voters
from monok8s.model import minors
from monok8s.model.policy import duration
from monok8s.model.versions import ReleaseId
from monok8s.observe.report import repairs_directory
from monok8s.observe.rules.report import Report, Space
from monok8s_pulumi.build.debian import pins
from monok8s_pulumi.operations.overview import Concern, Device, Overview

# The kubelet begins to evict pods at 15 % of the space, and at 5 % of the inodes.
LOW_SPACE, LOW_INODES = 0.20, 0.10
WORN_PERCENT = 80
NEAR_THROTTLING, HOT_WITHOUT_LIMIT = 5, 80
# The kubelet renews its own with as little as 36 days left.
CERTIFICATE_MARGIN, AUTHORITY_MARGIN = timedelta(days=30), timedelta(days=365)
FULL_DATABASE = 0.80
CLOCK_TOLERANCE = 120
_FIRST_BACKUP_TIME = timedelta(minutes=10)
_REPAIRS = {
    "repaired": "data was repaired{when}",
    "salvaged": "data was badly damaged and was salvaged{when}; files may be lost, or in /data/lost+found",
    "failed": "data could not be checked or repaired{when}, and may still be damaged",
}
_Found = Iterator[tuple[str, str]]


def size(count: int) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB else f"{count / MIB:.0f} MiB"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def _of_space(data: Space) -> _Found:
    if data.read_only:
        yield "filesystem", "data has become read-only; reboot the device, which checks it"
    elif data.errors:
        yield "filesystem", "the kernel has found errors in data; reboot the device, which repairs them"
    if data.free_bytes < LOW_SPACE * data.total_bytes:
        left = f"{size(data.free_bytes)} of {size(data.total_bytes)}"
        yield "disk", f"data has only {left} free; free some, since pods are evicted below 15 %"
    if data.free_inodes < LOW_INODES * data.inodes:
        yield "disk", f"data has room for only {data.free_inodes} more files; delete some"


def _of_board(report: Report) -> _Found:
    yield from _of_space(report.data) if report.data else ()
    for repair in report.data_repairs:
        what = _REPAIRS.get(repair.outcome, "data was checked{when}")
        when = f" at {moment(repair.time)}" if repair.time else ""
        yield "repair", f"{what.format(when=when)}. Read {repairs_directory() / repair.outcome}, and then remove it"
    if (wear := report.emmc) and wear.is_worn_out:
        yield "wear", "its eMMC is near the end of its life; replace the device"
    elif wear and wear.used_percent >= WORN_PERCENT:
        yield "wear", f"up to {wear.used_percent} % of its eMMC's life is used; plan to replace the device"
    for zone in report.temperatures:
        if zone.celsius >= (zone.limit - NEAR_THROTTLING if zone.limit else HOT_WITHOUT_LIMIT):
            limit = f", and its limit is {zone.limit:.0f} C" if zone.limit else ""
            yield "heat", f"{zone.sensor} is at {zone.celsius:.0f} C{limit}; check the fan and the airflow"


def _of_device(device: Device, now: datetime) -> _Found:
    if device.problem:
        yield device.problem.kind, device.problem.message
    if not device.status:
        return
    if device.status.plain_secrets:
        yield "encryption", "its etcd may hold Secrets in the clear or under an old key; run `monok8s etcd encrypt`"
    for task, fault in sorted(device.status.chore_faults.items()):
        yield "chore", f"its periodic task `{task}` fails: {' '.join(fault.split())}"
    yield from (("damage", said) for said in device.status.damage)
    yield from (("not-in-force", said) for said in device.status.not_in_force)
    if device.fault:
        yield "report", device.fault.partition("\n")[0]
    if not (report := device.report):
        return
    for part, fault in report.faults.items():
        yield ("etcd", fault) if part == "etcd" else ("report", f"cannot report `{part}`: {fault}")
    yield from _of_board(report)
    if abs(device.clock_offset) > CLOCK_TOLERANCE:
        way = "ahead of" if device.clock_offset > 0 else "behind"
        yield "clock", f"its clock is {timedelta(seconds=abs(device.clock_offset))} {way} ours; check `cluster.ntp`"
    ending = [held for held in report.certificates if not held.authority and _is_ending(held, now)]
    if ending:
        first = min(ending, key=lambda held: held.not_after)
        others = f", and {len(ending) - 1} more are near their end" if ending[1:] else ""
        fix = f"it should have been renewed; see `monok8s logs {device.name}`"
        yield "certificate", f"its certificate {first.name} {_ends(first, now)}{others}; {fix}"


def _is_ending(held: Certificate, now: datetime) -> bool:
    return held.not_after - now < (AUTHORITY_MARGIN if held.authority else CERTIFICATE_MARGIN)


def _ends(held: Certificate, now: datetime) -> str:
    return f"{'ends' if held.not_after > now else 'ended'} on {held.not_after:%Y-%m-%d}"


def _of_certificates(seen: Overview) -> _Found:
    authorities = {held for report in seen.reports.values() for held in report.certificates if held.authority}
    for held in sorted(authorities, key=lambda held: (held.not_after, held.name)):
        if _is_ending(held, seen.time):
            fix = "nothing renews a CA, so replace it or move to a new cluster"
            yield "authority", f"the certificate authority {held.name} {_ends(held, seen.time)}; {fix}"
    if (own := seen.cluster.kubeconfig) and _is_ending(own, seen.time):
        yield (
            "certificate",
            f"the kubeconfig's certificate {_ends(own, seen.time)}; see docs/explanation/certificates.md",
        )


def _of_etcd(seen: Overview) -> _Found:
    planes = sum(device.role == "control-plane" for device in seen.devices)
    if (len(voters(seen.etcd.members)) if seen.etcd else planes) == 2:
        yield "control-planes", "with two control planes, the loss of either stops the cluster; add a third"
    if len(holders := [name for name, report in seen.reports.items() if report.virtual_ip]) > 1:
        yield "virtual-ip", f"{' and '.join(holders)} hold the virtual IP at once; see that they reach each other"
    if not (etcd := seen.etcd):
        return
    for member in etcd.members:
        name = member.name or member.address
        if not member.healthy:
            state = "has an alarm or no leader; read its log" if member.version else "is down; start it or replace it"
            yield "etcd", f"the etcd member {name} {state}"
        if member.database_bytes >= FULL_DATABASE * etcd.quota_bytes:
            used = f"{size(member.database_bytes)} of its quota of {size(etcd.quota_bytes)}"
            yield "etcd-quota", f"etcd's database on {name} has {used}; delete objects, and run `monok8s etcd defrag`"


def last_backup(seen: Overview) -> tuple[datetime, str] | None:
    """When and where. One from a clock that was ahead tells nothing."""
    held = [(name, report.backups.snapshots) for name, report in seen.reports.items() if report.backups]
    latest = seen.time + timedelta(seconds=CLOCK_TOLERANCE)
    return max(((each.taken, name) for name, found in held for each in found if each.taken <= latest), default=None)


def _of_backups(seen: Overview) -> _Found:
    scheduled = [(r, r.backups.schedule) for r in seen.reports.values() if r.backups and r.backups.schedule.keep]
    if not scheduled:
        return
    if last := last_backup(seen):
        if seen.time - last[0] > _FIRST_BACKUP_TIME + 2 * min(duration(schedule.every) for _, schedule in scheduled):
            yield "backup", f"etcd has had no backup since {moment(last[0])}; run `monok8s backup`"
    elif any(r.bootstrapped_at and r.time - r.bootstrapped_at > _FIRST_BACKUP_TIME for r, _ in scheduled):
        yield "backup", "etcd has no backup; run `monok8s backup`"


def _of_age(seen: Overview) -> _Found:
    running = (device.status.release for device in seen.devices if device.status and device.status.release)
    oldest = min((ReleaseId.parse(release).version for release in running), default=None)
    if oldest and (warning := minors.support_warning(oldest, seen.time.date())):
        yield "end-of-life", warning
    try:
        warning = pins.warning(seen.time)
    except Failure as damage:
        warning = str(damage)
    if warning:
        yield "packages", warning


def of(seen: Overview) -> tuple[Concern, ...]:
    found = [(device.name, each) for device in seen.devices for each in _of_device(device, seen.time)]
    found += [("", ("crds", seen.cluster.deleted_crds))] if seen.cluster.deleted_crds else []
    found += [("", each) for check in (_of_etcd, _of_certificates, _of_backups, _of_age) for each in check(seen)]
    return tuple(Concern(kind=kind, device=device, message=message) for device, (kind, message) in found)
