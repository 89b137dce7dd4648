"""The program of a stack that joins someone else's cluster."""

import json

import pytest

from integration.components import canned_steps
from integration.components.mocked import JOIN_TOKEN, KEYS, evaluate_guest
from monok8s.model import names
from monok8s.model.nodes import EXTERNAL_LABEL
from tools.offline_plugins import values

JOINING = {"cluster": "join-cluster", "join-w1-1": "join-worker", "join-w2-1": "join-worker"}
PROFILES = {"join-w1-profile": "profile", "join-w2-profile": "profile", "join-images": "images"}
UPGRADING = {"objects-install": "objects"} | {f"rollout-{step}": step for step in ("members", "depot", "follow")}


def steps_after_flash(program):
    return {
        c.name: c.step for c in program.commands if not c.name.startswith(("keys", "release-", "fleet-", "settings-"))
    }


def in_cluster(program):
    return [resource for resource in program.resources if "kubernetes" in resource.type]


def request(program, name):
    return json.loads(program.command(name).stdin)


def test_with_a_token_nothing_reaches_for_the_cluster():
    program = evaluate_guest(kubeconfig=False)
    assert steps_after_flash(program) == JOINING | PROFILES
    assert in_cluster(program) == []
    assert "cluster" in program.before(program.command("join-w2-1"))


def test_a_flash_holds_nothing_that_a_corrected_join_would_change():
    program = evaluate_guest(kubeconfig=False)
    flash = program.command("fleet-w1-flash-1").stdin
    assert json.loads(flash)["node"]["nodeLabels"] == {EXTERNAL_LABEL: "true"}
    assert not any(text in flash for text in ("theirs.test", JOIN_TOKEN, "sha256:"))
    # The kubeconfig only drains a device that is flashed again, and never reaches one.
    assert json.loads(flash) == request(evaluate_guest(kubeconfig=True), "fleet-w1-flash-1") | {"kubeconfig": ""}
    assert request(program, "join-w1-1")["terms"]["endpoint"] == "api.theirs.test:6443"


def test_with_a_kubeconfig_the_stack_owns_one_osupgrade_for_its_own_workers():
    program = evaluate_guest(kubeconfig=True, upgrade=json.dumps({"nodeSelector": {"matchLabels": {"rack": "7"}}}))
    assert steps_after_flash(program) == JOINING | PROFILES | UPGRADING | {"rollout-trust": "trust"}
    _, upgrade = in_cluster(program)
    assert (
        upgrade.inputs["metadata"]["name"]
        == f"monok8s-{KEYS.stack_id}"
        == request(program, "rollout-follow")["upgrade"]
    )
    spec = values.reveal(upgrade.inputs["spec"])
    assert spec["nodeSelector"] == {"matchLabels": {"rack": "7", names.STACK_LABEL: KEYS.stack_id}}
    assert spec["nodeSelector"] == request(program, "rollout-depot")["nodeSelector"]
    assert json.loads(spec["catalog"]["inline"])["releases"][0]["id"] == spec["desiredVersion"]
    assert {"cluster", "objects-install", "rollout-depot"} <= program.before(upgrade)
    assert "rollout-follow" in program.before(program.command("join-w2-1"))


@pytest.mark.parametrize(("skipped", "depot"), [([], "w1"), (["w1"], "w2")])
def test_one_worker_serves_the_depot(skipped, depot):
    program = evaluate_guest(kubeconfig=True, upgrade=json.dumps({"skipWhileDown": skipped}))
    assert [device["host"]["name"] for device in request(program, "rollout-depot")["controlPlanes"]] == [depot]


@pytest.mark.parametrize(("kubeconfig", "secret"), [(False, JOIN_TOKEN), (True, canned_steps.TOKEN)])
def test_every_input_that_holds_the_clusters_secret_is_secret(kubeconfig, secret):
    program, holders = evaluate_guest(kubeconfig=kubeconfig), set()
    for resource in program.resources:
        for key, value in resource.inputs.items():
            if secret in json.dumps(value):
                assert value == values.secret(values.reveal(value)), f"{key} of {resource.name}"
                holders.add(resource.name)
    assert holders == {
        *JOINING,
        *(
            [*UPGRADING, *PROFILES.keys() - {"join-images"}, "objects", "fleet-w1-flash-1", "fleet-w2-flash-1"]
            if kubeconfig
            else []
        ),
    }
    assert list(program.command("cluster").request.additionalSecretOutputs) == ["stdout"]
