"""The agent's decision: what to tell the cluster of its host, and what to ask of the host."""

from enum import StrEnum

from monok8s.model.documents import Record
from monok8s.model.journal import Journal, Stage
from monok8s.model.layout import Slot
from monok8s.model.resources import Phase, ProgressSpec, ProgressStatus, Step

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
    # The control gate: while `ctl init` has not finished, the agent reports and starts nothing.
    bootstrapped: bool = True


class Task(StrEnum):
    STAGE = "stage"
    ARM = "arm"
    ADDONS = "addons"


def _journal(spec: ProgressSpec, host: Host) -> Journal | None:
    return host.journal if host.journal and host.journal.attempt == spec.attempt else None


def next_task(spec: ProgressSpec, host: Host) -> Task | None:
    journal = _journal(spec, host)
    if not host.bootstrapped:
        return None
    if spec.step == Step.STAGE and (not journal or journal.stage is Stage.STAGING):
        return Task.STAGE
    if spec.step == Step.BOOT and journal and journal.stage in (Stage.STAGED, Stage.ARMED):
        return Task.ARM
    if spec.step == Step.ADDONS and host.release == spec.target != host.addons_release:
        return Task.ADDONS
    return None


def report(spec: ProgressSpec, host: Host, last_error: str) -> ProgressStatus:
    journal = _journal(spec, host)
    detail = journal.detail if journal else ""
    if spec.step == Step.HALT:
        phase, detail = Phase.FAILED, spec.halt_reason
    elif journal and journal.stage is Stage.FINISHED and journal.release != host.release:
        phase, detail = Phase.FAILED, f"the node committed {journal.release} and then fell back to {host.release}"
    elif journal:
        draining = spec.step in (Step.DRAIN, Step.BOOT) and journal.stage is Stage.STAGED
        phase = Phase.DRAINING if draining else _PHASES[journal.stage]
    elif spec.step in (Step.DRAIN, Step.BOOT):
        phase, detail = Phase.FAILED, "the node has no record of staging this release"
    else:
        phase = Phase.STAGING if spec.step == Step.STAGE else Phase.IDLE
    return ProgressStatus(
        phase=phase,
        attempt=spec.attempt,
        current_version=host.release,
        target_version=spec.target,
        planned_path=spec.path,
        current_from=journal.from_release if journal else "",
        current_to=spec.path[0] if spec.path else "",
        inactive_partition=f"rootfs{host.slot.other}",
        addons_version=host.addons_release,
        failure_reason=detail if phase is Phase.FAILED else "",
        message=detail or last_error,
        observed_retry_nonce=spec.attempt_nonce,
    )
