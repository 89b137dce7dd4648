from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from monok8s.model.resources import Progress, ProgressSpec, Step
from monok8s.model.slot import Slot
from monok8s.upgrade.rules import reporting
from monok8s.upgrade.rules.journal import Journal, Stage
from monok8s.upgrade.rules.reporting import Host, Task, TaskFailure

NOW, NONE = datetime(2030, 1, 1, tzinfo=UTC), TaskFailure()


def next_task(spec, host, last_failure=NONE):
    return reporting.next_task(spec, host, last_failure)


def report(spec, host, last_failure=NONE):
    return reporting.report(Progress(spec=spec), host, last_failure, NOW)


def spec(step):
    return ProgressSpec(node_name="a", step=step, target="new", path=("new",), attempt="2")


def host(stage, attempt="2", **changes):
    journal = Journal(stage=stage, attempt=attempt, release="new", slot=Slot.B, from_release="old")
    return Host(release="old", slot=Slot.A, journal=journal, **changes)


def test_only_a_staged_host_that_is_told_to_boot_is_armed():
    arming = {(step, stage) for step in Step for stage in Stage if next_task(spec(step), host(stage)) is Task.ARM}
    assert arming == {(Step.BOOT, Stage.STAGED), (Step.BOOT, Stage.ARMED)}


def test_what_an_earlier_attempt_staged_is_not_booted():
    assert next_task(spec(Step.BOOT), host(Stage.STAGED, attempt="1")) is None


def test_an_earlier_attempts_failure_is_not_this_ones():
    earlier = host(Stage.FAILED, attempt="1")
    assert (report(spec(Step.STAGE), earlier).phase, next_task(spec(Step.STAGE), earlier)) == ("Staging", "stage")


@pytest.mark.parametrize("step", [*Step, "OfALaterRelease"])
def test_nothing_starts_before_the_bootstrap_has_finished(step):
    assert {next_task(spec(step), host(stage, bootstrapped=False)) for stage in Stage} == {None}


def test_a_task_that_keeps_failing_shows_its_error():
    assert (
        report(spec(Step.STAGE), host(Stage.STAGING), TaskFailure(attempt="2", text="no depot")).message == "no depot"
    )


@pytest.mark.parametrize("step", [*Step, "OfALaterRelease"])
def test_a_trial_stays_armed_only_while_its_own_attempt_is_told_to_boot(step):
    assert next_task(spec(step), host(Stage.ARMED)) is (Task.ARM if step == Step.BOOT else Task.DISARM)
    assert next_task(spec(step), host(Stage.ARMED, attempt="1")) is Task.DISARM


@pytest.mark.parametrize("step", [Step.IDLE, Step.HALT])
@pytest.mark.parametrize(("attempt", "task"), [("2030-01-01T00:00:00.000000Z", Task.DISARM), ("by hand", None)])
def test_what_the_controller_had_staged_is_dropped_once_its_attempt_has_ended(step, attempt, task):
    ended = replace(spec(step), step_began="2030-01-01T00:05:00.000000Z")
    assert next_task(ended, host(Stage.STAGED, attempt)) is task


def test_a_refusal_that_the_journal_could_not_hold_fails_only_its_own_attempt():
    full, bare = TaskFailure(attempt="2", text="no space left", final=True), Host(release="old", slot=Slot.A)
    status = report(spec(Step.STAGE), bare, full)
    assert (status.phase, status.failure_reason) == ("Failed", "no space left")
    assert next_task(spec(Step.STAGE), bare, full) is None
    assert next_task(spec(Step.STAGE), bare, replace(full, attempt="1")) is Task.STAGE


def test_an_armed_host_is_asked_again_whatever_went_wrong():
    assert next_task(spec(Step.BOOT), host(Stage.ARMED), TaskFailure(attempt="2", final=True)) is Task.ARM


@pytest.mark.parametrize(
    ("stage", "true"), [(Stage.TRIAL, "Progressing"), (Stage.FINISHED, "Complete"), (Stage.FAILED, "Degraded")]
)
def test_one_condition_holds_and_time_alone_is_no_news(stage, true):
    booted = replace(host(stage), release="new")
    status = report(spec(Step.BOOT), booted)
    assert [condition.type for condition in status.conditions if condition.status == "True"] == [true]
    assert bool(status.completed_at) == (stage is not Stage.TRIAL)
    later = reporting.report(Progress(spec=spec(Step.BOOT), status=status), booted, NONE, NOW + timedelta(hours=1))
    assert later == status
