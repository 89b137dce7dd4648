"""The agent's decisions: which status to report for its host, and which task to run there."""

from datetime import datetime
from enum import StrEnum

from msgspec.structs import replace

from monok8s.base.documents import Record
from monok8s.model import conditions
from monok8s.model.initreport import InitPhase, InitReport
from monok8s.model.resources import ConfigStatus, Phase, Progress, ProgressSpec, ProgressStatus, Step
from monok8s.model.slot import Slot
from monok8s.upgrade.rules.journal import Journal, Stage

_UNARMED = (Stage.STAGING, Stage.STAGED)
_PHASES = {
    Stage.STAGING: Phase.STAGING,
    Stage.STAGED: Phase.STAGED,
    Stage.ARMED: Phase.REBOOTING,
    Stage.TRIAL: Phase.VERIFYING,
    Stage.COMMITTED: Phase.FINISHING,
    Stage.FINISHED: Phase.SUCCEEDED,
    Stage.FAILED: Phase.FAILED,
}


class Host(Record, frozen=True, kw_only=True):
    release: str
    slot: Slot
    journal: Journal | None = None
    addons_release: str = ""
    etcd_leader: bool = False
    # False until `ctl init` has finished, and while the control gate is engaged: the agent reports and starts nothing.
    bootstrapped: bool = True


class Task(StrEnum):
    STAGE = "stage"
    ARM = "arm"
    DISARM = "disarm"
    ADDONS = "addons"


class TaskFailure(Record, frozen=True, kw_only=True):
    """How the host's last task failed. With a full disk, that is the only record of it."""

    attempt: str = ""
    text: str = ""
    final: bool = False


def _journal(spec: ProgressSpec, host: Host) -> Journal | None:
    """The host's journal, if it is of the attempt in the spec."""
    return host.journal if host.journal and host.journal.attempt == spec.attempt else None


def _refused(spec: ProgressSpec, host: Host, last_failure: TaskFailure) -> bool:
    """Whether this attempt has failed for good before its trial was armed."""
    journal = _journal(spec, host)
    unarmed = not journal or journal.stage in _UNARMED
    return (
        last_failure.final and last_failure.attempt == spec.attempt and unarmed and spec.step in (Step.STAGE, Step.BOOT)
    )


def next_task(spec: ProgressSpec, host: Host, last_failure: TaskFailure) -> Task | None:
    """The task that the host must run to follow the spec, if any."""
    journal = _journal(spec, host)
    if not host.bootstrapped:
        return None
    # A trial that stayed armed would start at the next reboot, whenever that is, with no drain.
    if host.journal and host.journal.stage is Stage.ARMED and not (journal and spec.step == Step.BOOT):
        return Task.DISARM
    # What was staged for an attempt that has ended will never boot. A new attempt overwrites its record anyway.
    # The controller names an attempt by its time, so one that was started by hand is left alone.
    ended = spec.step in (Step.IDLE, Step.ADDONS, Step.HALT)
    if ended and (left := host.journal) and left.stage in _UNARMED and left.attempt <= spec.step_began:
        return Task.DISARM
    if _refused(spec, host, last_failure):
        return None
    if spec.step == Step.STAGE and (not journal or journal.stage is Stage.STAGING):
        return Task.STAGE
    if spec.step == Step.BOOT and journal and journal.stage in (Stage.STAGED, Stage.ARMED):
        return Task.ARM
    if spec.step == Step.ADDONS and host.release == spec.target != host.addons_release:
        return Task.ADDONS
    return None


def _phase(spec: ProgressSpec, host: Host, last_failure: TaskFailure) -> tuple[Phase, str]:
    journal = _journal(spec, host)
    if spec.step == Step.HALT:
        return Phase.FAILED, spec.halt_reason
    if _refused(spec, host, last_failure):
        return Phase.FAILED, last_failure.text
    if journal and journal.stage is Stage.FINISHED and journal.release != host.release:
        return Phase.FAILED, f"the node committed {journal.release} and then fell back to {host.release}"
    if journal:
        draining = spec.step in (Step.DRAIN, Step.BOOT) and journal.stage is Stage.STAGED
        return Phase.DRAINING if draining else _PHASES[journal.stage], journal.detail
    if spec.step in (Step.CHECK_BEFORE, Step.DRAIN, Step.BOOT):
        return Phase.FAILED, "the node has no record of staging this release"
    return Phase.STAGING if spec.step == Step.STAGE else Phase.IDLE, ""


def report(progress: Progress, host: Host, last_failure: TaskFailure, now: datetime) -> ProgressStatus:
    """The node's status. `lastUpdatedAt` is unchanged, so it equals the old status unless there is news."""
    spec, earlier = progress.spec, progress.status
    journal = _journal(spec, host)
    phase, detail = _phase(spec, host, last_failure)
    message = detail or (last_failure.text if last_failure.attempt == spec.attempt else "")
    # A node that is shutting down is not bootstrapped either.
    is_held = not host.bootstrapped and phase is not Phase.REBOOTING
    if not message and is_held and next_task(spec, replace(host, bootstrapped=True), last_failure):
        message = "waiting for `ctl init` to finish and release the control gate"
    truths = {
        "Complete": phase in (Phase.SUCCEEDED, Phase.IDLE) and host.release == spec.target,
        "Progressing": progress.in_flight and phase not in (Phase.SUCCEEDED, Phase.FAILED),
        "Degraded": phase is Phase.FAILED,
    }
    ended = truths["Complete"] or truths["Degraded"]
    ended_at = (progress.phase == phase and earlier.completed_at) or conditions.stamp(now)
    return ProgressStatus(
        phase=phase,
        attempt=spec.attempt,
        current_version=host.release,
        target_version=spec.target,
        planned_path=(*spec.passed, *spec.path),
        current_step=len(spec.passed) + bool(spec.path),
        current_from=journal.from_release if journal else "",
        current_to=spec.path[0] if spec.path else "",
        inactive_partition=f"rootfs{host.slot.other}",
        addons_version=host.addons_release,
        etcd_leader=host.etcd_leader,
        failure_reason=detail if phase is Phase.FAILED else "",
        last_log=journal.last_log if journal else (),
        message=message,
        retry_count=spec.retries,
        observed_retry_nonce=spec.attempt_nonce,
        started_at=spec.started_at,
        last_updated_at=earlier.last_updated_at,
        completed_at=ended_at if ended else "",
        conditions=conditions.updated(earlier.conditions, truths, phase, message, now, progress.metadata.generation),
    )


def config_status(init: InitReport, earlier: ConfigStatus, generation: int, now: datetime) -> ConfigStatus:
    ready, degraded = init.phase == InitPhase.SUCCEEDED, init.phase == InitPhase.FAILED
    truths = {"Ready": ready, "Progressing": not ready and not degraded, "Degraded": degraded}
    return ConfigStatus(
        phase=init.phase,
        observed_generation=generation,
        applied_steps=init.applied_steps,
        message=init.failure,
        conditions=conditions.updated(earlier.conditions, truths, init.phase, init.failure, now, generation),
    )
