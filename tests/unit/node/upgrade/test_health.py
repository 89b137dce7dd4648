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
        (HealthCheck(kind="Pod", name="web", selector=WEB), "both `name` and `selector`"),
        (HealthCheck(kind="Pod", value="a"), "needs `jsonPath` with one of"),
        (HealthCheck(kind="Pod", json_path=".a"), "needs `jsonPath` with one of"),
        (HealthCheck(kind="Pod", json_path=".a", value="a", not_value="b"), "needs `jsonPath` with one of"),
        *(
            (HealthCheck(kind="Pod", json_path=text, value="a"), "is not one JSONPath")
            for text in ("{}", "{.a}{.b}", "{range .items[*]}{.a}{end}", "{.a[}", "{.a[?(@.b=)]}")
        ),
        (HealthCheck(kind="Database", name="web"), "needs `apiVersion`"),
    ],
)
def test_a_check_that_names_nothing_clearly_is_refused(check, message):
    with pytest.raises(Failure, match=message):
        health.validate(check)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("{.status.ceph.health}", "OK"),
        (" .status.ceph.health ", "OK"),
        ("status.ceph.health", "OK"),
        ("{$.status['ceph'].health}", "OK"),
        ('{.status.conditions[?(@.type=="a.b/{c}")].status}', "True"),
        ("{.status.conditions[?(@.type == 'a.b/{c}')].status}", "True"),
        ("{.status.conditions[-1].status}", "True"),
        ("{.metadata.labels.app\\.kubernetes\\.io/part-of}", "shop"),
        ("{.metadata.labels.my-tier}", "web"),
        ("{.status.ready}", "true"),
        ("{.spec.replicas}", "2"),
    ],
)
def test_a_field_is_read_as_kubectl_reads_it(path, value):
    labels = {"app.kubernetes.io/part-of": "shop", "my-tier": "web"}
    one = found({"type": "a.b/{c}", "status": "True"}, metadata={"labels": labels}, ceph={"health": "OK"}, ready=True)
    assert health.finding(HealthCheck(kind="Db", json_path=path, value=value), [one]) is None
    said = health.finding(HealthCheck(kind="Db", json_path=path, value="other"), [one])
    assert said == f"Db shop/web has {value} at {path}, and not other"


def test_a_value_needs_an_object_with_the_field_and_its_absence_needs_neither():
    wanted = HealthCheck(kind="Backup", json_path="{.status.phase}", value="Done")
    assert health.finding(wanted, []) == "there is no Backup in default"
    assert "has nothing at" in health.finding(wanted, [found(phase="Done"), found()])
    unwanted = HealthCheck(kind="Backup", json_path="{.status.phase}", not_value="Running")
    assert [health.finding(unwanted, objects) for objects in ([], [found(), found(phase="Done")])] == [None, None]
    assert (
        health.finding(unwanted, [found(), found(phase="Running")]) == "Backup shop/web has Running at {.status.phase}"
    )
