import json

import pytest

from integration.components import mocked
from integration.components.mocked import evaluate
from monok8s.config.rules.settings import Settings, SettingsStatus
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device.client import NodeClient
from tools.offline_plugins import values

KUBELET = {"maxPods": 50}
PROVIDERS = [{"name": "login", "matchImages": ["example.com"]}]


@pytest.fixture(autouse=True)
def nodes(monkeypatch):
    """Only w1 already has `KUBELET`."""

    def status(connection):
        digest = Settings(kubelet=KUBELET).digest if connection.host.name == "w1" else ""
        return DeviceStatus(settings=SettingsStatus(digest=digest, stamp=4))

    monkeypatch.setattr(NodeClient, "status", status)


def test_nodes_get_their_settings_in_turn_after_all_else():
    program = evaluate()
    assert {"rollout-follow", "join-w1-1", "join-w2-1"} <= program.before(program.command("settings-w1"))
    assert "settings-w1" in program.before(program.command("settings-w2"))
    assert "settings-w2" in program.before(program.command("settings-cp1"))


def test_settings_change_no_other_resource_and_a_node_that_differs_gets_a_new_request():
    before, program = evaluate().inputs(), evaluate(cluster=json.dumps({"kubelet": KUBELET}))
    changed = {key[1] for key, inputs in program.inputs().items() if inputs != before[key]}
    assert changed == {"settings", "settings-cp1", "settings-w1", "settings-w2"}
    stamps = [json.loads(program.command(f"settings-{name}").stdin)["order"]["stamp"] for name in ("w1", "w2")]
    assert stamps == [4, 5]


def test_a_providers_secret_is_in_secret_requests_alone(monkeypatch):
    monkeypatch.setattr(mocked, "MARKED", ["monok8s:credentialProviderSecrets"])
    secrets = json.dumps({"login": {"PASSWORD": "hunter2"}})
    program = evaluate(cluster=json.dumps({"credentialProviders": PROVIDERS}), credentialProviderSecrets=secrets)
    holders = [value for inputs in program.inputs().values() for value in inputs.values() if "hunter2" in str(value)]
    assert len(holders) == 3
    assert all(value == values.secret(values.reveal(value)) for value in holders)
