import json

import pytest

from integration.components.mocked import KEYS_TEXT, SECRETS, evaluate
from tools.offline_plugins import values


def holds_a_secret(value):
    return any(secret in json.dumps(value) for secret in SECRETS)


@pytest.mark.parametrize("config", [{}, {"keys": KEYS_TEXT}], ids=["made", "imported"])
def test_every_input_that_holds_a_key_or_the_kubeconfig_is_secret(config):
    holders = set()
    for resource in evaluate(**config).resources:
        for key, value in resource.inputs.items():
            if holds_a_secret(value):
                assert value == values.secret(values.reveal(value)), f"{key} of {resource.name}"
                holders.add(resource.step or resource.name)
    expected = {
        "bundle",
        "flash",
        "cluster",
        "objects",
        "members",
        "depot",
        "follow",
        "join",
        "settings",
        "addons",
        "images",
    }
    assert holders == expected | {"trust", "profile", "stack-id", "access", "endpoint", "encryption"} | config.keys()


def test_the_keys_and_the_kubeconfig_are_secret_results():
    marked = {command.name: list(command.request.additionalSecretOutputs) for command in evaluate().commands}
    secret = ("keys", "cluster", "settings-cp1", "settings-w1", "settings-w2")
    secret += ("join-cp1-profile", "join-w1-profile", "join-w2-profile")
    assert {name: outputs for name, outputs in marked.items() if outputs} == {name: ["stdout"] for name in secret}


def test_no_result_is_logged():
    assert {command.inputs["logging"] for command in evaluate().commands} == {"stderr"}
