"""What the real engine makes of a change to a running stack."""

import json

import pytest

from integration.components.engine import DEVICES, changes
from integration.components.mocked import KEYS_TEXT
from monok8s.base import documents
from monok8s_pulumi.workstation.keys import StackKeys


def with_worker(**settings):
    return DEVICES | {"w1": DEVICES["w1"] | settings}


def test_the_same_configuration_changes_nothing(stack):
    run = stack.run("preview")
    assert changes(run) == {}
    assert "will reboot" not in run.text


def test_a_leading_v_changes_nothing_and_an_absent_cluster_is_only_a_warning(stack, api):
    api.release = None
    stack.configure(version="v1.33.4")
    run = stack.run("preview")
    assert changes(run) == {}
    assert "there is no plan to show" in run.text


def test_a_new_version_leaves_flash_and_bootstrap_alone(stack):
    stack.configure(version="1.34.3")
    run = stack.run("preview")
    builds = ("release-builder", "release-lab-root", "release-lab-bundle")
    steps = ("rollout-depot", "rollout-upgrade", "rollout-follow", "join-encryption")
    assert changes(run) == {name: ["update"] for name in (*builds, *steps)}
    assert "1. cp1: v1.33.4+" in run.text
    assert "2. w1: v1.33.4+" in run.text


def test_a_worker_that_is_leaving_is_in_no_plan(stack):
    stack.configure(version="1.34.3", devices={"cp1": DEVICES["cp1"]})
    run = stack.run("preview")
    assert "1. cp1: v1.33.4+" in run.text
    assert "2. w1" not in run.text


def test_going_back_a_minor_fails_the_preview(stack):
    stack.configure(version="1.32.3")
    run = stack.run("preview", ok=False)
    assert "cannot go back a minor" in run.text
    assert "Traceback" not in run.text


def test_a_new_label_changes_that_device_in_place(stack):
    stack.configure(devices=with_worker(labels={"rack": "7"}))
    assert changes(stack.run("preview")) == {"join-w1-profile": ["update"]}


def test_new_name_servers_change_every_device_in_place(stack):
    stack.configure(cluster={"dns": ["192.0.2.53"]})
    assert changes(stack.run("preview")) == {f"join-{name}-profile": ["update"] for name in DEVICES}


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"cluster": {"serviceSubnet": "10.112.0.0/16"}}, "cluster.serviceSubnet: cannot change on"),
        ({"devices": DEVICES | {"cp1": DEVICES["cp1"] | {"generation": 2}}}, "without cp1 no control plane would hold"),
    ],
    ids=["subnet", "last-control-plane"],
)
def test_what_cannot_be_done_fails_the_preview(stack, change, told):
    stack.configure(**change)
    run = stack.run("preview", ok=False)
    assert told in run.text
    assert "Traceback" not in run.text


def test_a_new_generation_flashes_and_joins_that_device_alone(stack):
    stack.configure(devices=with_worker(generation=2))
    assert changes(stack.run("preview")) == {
        "fleet-w1-flash-2": ["create"],
        "join-w1-2": ["create"],
        "fleet-w1-access": ["update"],
        "cluster-endpoint": ["update"],
        "rollout-members": ["update"],
        "rollout-trust": ["update"],
        "join-w1-profile": ["update"],
        "join-images": ["update"],
        "settings-w1": ["update"],
        "fleet-w1-flash-1": ["delete"],
        "join-w1-1": ["delete"],
    }


def test_imported_keys_stay_once_the_import_is_removed(stack):
    stack.configure(keys=None)
    assert stack.run("up").ran == []
    resources = json.loads(stack.pulumi("stack", "export", "--show-secrets"))["deployment"]["resources"]
    (keys,) = (resource for resource in resources if resource["urn"].endswith("Command::keys"))
    assert json.loads(keys["outputs"]["stdout"]["plaintext"]) == KEYS_TEXT


@pytest.mark.parametrize(
    ("value", "message"),
    [(documents.encode(StackKeys.generate()).decode(), "would be locked out"), ("junk", "monok8s keys import")],
    ids=["another-stacks", "junk"],
)
def test_wrong_keys_set_by_hand_fail_the_preview(stack, value, message):
    stack.pulumi("config", "set", "--secret", "keys", value)
    run = stack.run("preview", ok=False)
    assert message in run.text
    assert "Traceback" not in run.text
