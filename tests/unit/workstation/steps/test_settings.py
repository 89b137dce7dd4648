import time

import pytest

from integration.components.mocked import KEYS
from monok8s.base.errors import Failure, Unreachable
from monok8s.config.rules.settings import History, Order, Settings, SettingsStatus
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.operations.nodesettings import notes
from monok8s_pulumi.steps import settings as step
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT

SOME = Settings(kubelet={"maxPods": 50})
NONE = Settings()


def node(**status):
    return DeviceStatus(bootstrapped=True, settings=SettingsStatus(**status))


@pytest.fixture
def apply(monkeypatch):
    def apply(settings, *answers, before=None):
        """Each call to the node takes the next answer, and all must be used."""
        waiting = list(answers)

        def answer(*_, **__):
            if isinstance(found := waiting.pop(0), Exception):
                raise found
            return found

        monkeypatch.setattr(NodeClient, "status", answer)
        monkeypatch.setattr(Connection, "run", answer)
        monkeypatch.setattr(time, "sleep", lambda _: None)
        monkeypatch.setattr(NodeClient, "protocol", 1)
        monkeypatch.setenv(PREVIOUS_OUTPUT, step.receipt("w1", before.digest) if before else "")
        host = Host(name="w1", address="127.0.0.1")
        result = step.apply(step.SettingsRequest(keys=KEYS, host=host, order=Order(settings=settings)))
        assert not waiting
        return result

    return apply


def test_with_no_settings_no_node_is_asked(apply):
    assert apply(NONE) == apply(NONE, before=NONE) == "w1 none"


def test_removed_settings_are_taken_off_the_node(apply):
    assert apply(NONE, node(digest=SOME.digest), b"", before=SOME) == "w1 none"


def test_a_node_that_is_off_holds_nothing_up_if_its_settings_stay(apply):
    assert apply(SOME, Unreachable("off"), before=SOME) == f"w1 {SOME.digest}"


def test_after_a_lost_connection_the_node_tells_how_the_trial_ended(apply):
    lost = (node(), Unreachable("gone"), Unreachable("gone"), node(trying=True))
    assert apply(SOME, *lost, node(digest=SOME.digest)) == f"w1 {SOME.digest}"
    with pytest.raises(Failure, match="w1: the settings were rolled back, since it broke"):
        apply(SOME, *lost, node(history=History(taken_back="it broke")))


def test_status_tells_settings_that_are_not_the_stacks():
    receipts = [step.receipt("w1", SOME.digest), step.receipt("w10", "")]
    assert notes("w1", SettingsStatus(digest=SOME.digest), receipts) == notes("w2", SettingsStatus(), receipts) == []
    assert "drift: its settings are not those" in notes("w1", SettingsStatus(), receipts)[0]
