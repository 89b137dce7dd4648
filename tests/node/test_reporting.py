import pytest

from monok8s.model.journal import Journal, Stage
from monok8s.model.layout import Slot
from monok8s.model.reporting import Host, Task, next_task, report
from monok8s.model.resources import ProgressSpec, Step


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
    assert (report(spec(Step.STAGE), earlier, "").phase, next_task(spec(Step.STAGE), earlier)) == ("Staging", "stage")


@pytest.mark.parametrize("step", [*Step, "OfALaterRelease"])
def test_nothing_starts_before_the_bootstrap_has_finished(step):
    assert {next_task(spec(step), host(stage, bootstrapped=False)) for stage in Stage} == {None}


def test_a_task_that_keeps_failing_shows_its_error():
    assert report(spec(Step.STAGE), host(Stage.STAGING), "no depot").message == "no depot"
