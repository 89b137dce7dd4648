import pytest

from monok8s.base.errors import Failure
from monok8s.model.policy import HealthCheck, Selector
from monok8s.upgrade.rules import health

WEB = Selector(match_labels={"app": "web"})


def found(*conditions, metadata=(), **status):
    names = {"name": "web", "namespace": "shop", "generation": 2}
    return {
        "metadata": names | dict(metadata),
        "spec": {"replicas": 2},
        "status": {"conditions": list(conditions)} | status,
    }


READY = found({"type": "Ready", "status": "True"})


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        (found({"type": "Ready", "status": "False", "reason": "Crashing", "message": "it crashes"}), "it crashes"),
        (found({"type": "Ready", "status": "Unknown", "reason": "NodeLost"}), "NodeLost"),
        (found({"type": "Ready", "status": "False"}), "it gives no reason"),
        (found({"type": "Initialized", "status": "True"}), "it has no such condition"),
        ({"metadata": READY["metadata"]}, "it has no such condition"),
        (READY | {"status": {"conditions": {"Ready": "True"}}}, "it has no such condition"),
        (found("Ready", None), "it has no such condition"),
    ],
)
def test_one_unready_object_is_named_with_its_cause(pod, cause):
    assert health.finding(HealthCheck(kind="Pod", selector=WEB), [READY, pod]) == f"Pod shop/web is not Ready ({cause})"


@pytest.mark.parametrize("gone", [found(phase="Succeeded"), found(metadata={"deletionTimestamp": "now"})])
def test_a_pod_that_has_gone_counts_neither_way_unless_it_is_named(gone):
    check = HealthCheck(kind="Pod", selector=WEB)
    assert health.finding(check, [READY, gone]) is None
    assert health.finding(check, [gone]) == "there is no Pod app=web in default"
    assert "is not Ready" in health.finding(HealthCheck(kind="Pod", name="web"), [gone])


@pytest.mark.parametrize("change", [{}, {"availableReplicas": 1}, {"updatedReplicas": 1}, {"observedGeneration": 1}])
def test_a_workload_is_ready_once_it_is_rolled_out(change):
    status = dict.fromkeys(("replicas", "updatedReplicas", "availableReplicas", "observedGeneration"), 2) | change
    assert bool(health.finding(HealthCheck(kind="StatefulSet", name="web"), [found(**status)])) == bool(change)


def test_any_kinds_own_condition_is_read_in_any_case():
    check = HealthCheck(kind="Database", api_version="shop.test/v1", name="web", condition="synced")
    health.validate(check)
    assert health.finding(check, [found({"type": "Synced", "status": "True"})]) is None
    assert "no such condition" in health.finding(check, [READY | {"status": "fine"}])
    assert health.finding(check, [READY]) == "Database shop/web is not synced (it has no such condition)"


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (HealthCheck(kind="Pod"), "exactly one of"),
        (HealthCheck(kind="Pod", name="web", selector=WEB), "exactly one of"),
        (HealthCheck(kind="Database", name="web"), "needs `apiVersion`"),
    ],
)
def test_a_check_that_names_nothing_clearly_is_refused(check, message):
    with pytest.raises(Failure, match=message):
        health.validate(check)
