"""What a preview and an update say of the live cluster, on the real engine."""

import json

import pytest

from integration.components import canned_steps
from integration.components.engine import DEVICES, Checkout, changes
from monok8s_pulumi.build.fetch import lockfile
from support.lab.workstation import alarms

OUR_KINDS = ("/apis/monok8s.io/",)


def answers(stack, name, **status):
    """With no status, it is off."""
    address = canned_steps.answer("lab-device", {"name": name, "address": ""}, 0).partition("/")[0]
    (stack.folder / "devices").mkdir(exist_ok=True)
    (stack.folder / "devices" / address).write_text(json.dumps(status) if status else "")


def test_a_deleted_node_is_announced_repaired_and_followed_and_fails_the_update_if_it_stays_away(stack, api):
    api.nodes["w1"] = None
    answers(stack, "w1", member=True, bootstrapped=True, release="v1.33.4+00000000")
    run = stack.run("up", ok=False)
    assert "w1: its Node has been deleted; `pulumi up` makes it again, and reboots the device" in run.text
    assert run.ran[0] == "members"
    assert "w1 is in `devices`, and not in the cluster" in run.text and "Traceback" not in run.text


def test_a_worker_that_cannot_boot_is_named_with_the_cause_and_the_fix(stack, api):
    api.nodes["w1"] = {"status": {}}
    answers(stack, "w1", member=True, lastFailure="step 14 (runtime): no space left")
    run = stack.run("up")
    assert "w1: its boot fails at step 14 (runtime): no space left. See `monok8s logs w1`" in run.text
    assert changes(run) == {}


def test_a_lone_control_plane_without_its_data_fails_the_update(stack, api):
    api.release = None
    answers(stack, "cp1", member=True, etcdLost="its data is gone; restore it")
    run = stack.run("up", ok=False)
    assert "cp1: its data is gone; restore it" in run.text and run.ran == []


def test_deleted_crds_fail_the_update_with_the_fix(stack, api):
    api.unserved, api.deleted = OUR_KINDS, ("/customresourcedefinitions/",)
    run = stack.run("up", ok=False)
    assert "lacks monok8s's CRDs" in run.text and "pulumi up --refresh" in run.text
    assert "404" not in run.text.replace(str(api.release), "") and "Traceback" not in run.text


def test_the_plan_of_a_first_update_does_not_mind_that_the_kinds_are_not_served_yet(stack, api):
    api.unserved = OUR_KINDS
    assert alarms(stack.run("preview").text) == []


def test_a_preview_warns_of_an_old_kubernetes_and_an_old_lock_file(stack, tmp_path, monkeypatch):
    (old := tmp_path / "lock").write_text(lockfile.file().read_text().replace('"resolved": "20', '"resolved": "19'))
    monkeypatch.setitem(stack.env, lockfile.VARIABLE, str(old))
    said = stack.run("preview").text
    assert "warning: Kubernetes 1.33 reached its end of life on 2026-06-28" in said
    assert "warning: Debian's packages were pinned 365" in said


@pytest.mark.parametrize(
    ("devices", "told"),
    [
        ({"cp1": DEVICES["cp1"], "w2": DEVICES["w1"]}, "w1 is no longer in `devices`"),
        (DEVICES | {"w1": DEVICES["w1"] | {"generation": 2}}, "w1 has the new generation 2"),
    ],
    ids=["renamed", "reinstalled"],
)
def test_a_preview_says_what_is_drained_and_erased(stack, api, devices, told):
    rule = {"key": "metadata.name", "operator": "In", "values": ["w1"]}
    spec = {"local": {}, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchFields": [rule]}]}}}
    spec["claimRef"] = {"namespace": "shop", "name": "db"}
    api.others["persistentvolumes"] = [{"metadata": {"name": "pv-1"}, "spec": spec}]
    stack.configure(devices=devices)
    diagnostics = stack.run("preview").text.partition("Diagnostics:")[2]
    (line,) = (line for line in diagnostics.splitlines() if told in line)
    assert "it will be drained and removed from the cluster, and its disk will be erased." in line
    assert line.endswith("Volumes that live there: pv-1 (claim shop/db).")


def test_a_raised_generation_is_told_with_the_api_away(stack, api):
    api.release = None
    stack.configure(devices=DEVICES | {"w1": DEVICES["w1"] | {"generation": 2}})
    assert "w1 has the new generation 2: its disk will be erased" in stack.run("preview").text


def test_the_upgrade_of_a_lone_node_names_the_budget_in_its_way(stack, api):
    budget = {"metadata": {"namespace": "shop", "name": "db"}, "status": {"expectedPods": 1, "disruptionsAllowed": 0}}
    api.others["poddisruptionbudgets"] = [budget]
    stack.configure(version="1.34.3", devices={"cp1": DEVICES["cp1"]})
    assert "cp1 is the only Node, and these budgets allow no disruption: shop/db." in stack.run("preview").text


def test_the_preview_of_an_upgrade_looks_for_edits_of_static_pods_and_says_if_it_cannot(stack, api):
    addresses = [{"type": "InternalIP", "address": "192.0.2.10"}]
    api.nodes["cp1"] = {"status": {"conditions": [{"type": "Ready", "status": "True"}], "addresses": addresses}}
    stack.configure(version="1.34.3")
    assert "the upgrade drops any edit of cp1's static pods, unchecked since" in stack.run("preview").text


def test_a_targeted_update_of_a_half_made_stack_has_no_traceback(tmp_path, api):
    checkout = Checkout(tmp_path, api.server_port)
    checkout.configure(version="1.33.4", devices=DEVICES)
    keys = "urn:pulumi:test::plugins::monok8s:index:Keys"
    # Older engines then fail by themselves, since they make every provider, and name the target that it lacks.
    run = checkout.finish(checkout.start(f"up --target={keys}::keys --target={keys}$command:local:Command::keys"))
    assert run.ran == ["keys"] and "Traceback" not in run.text
