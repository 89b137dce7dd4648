"""What a node of each protocol is sent."""

import json

import pytest

from integration.components.mocked import KEYS
from monok8s.base import documents, paths
from monok8s.base.errors import Failure
from monok8s.config.rules.changes import Profile
from monok8s.config.rules.settings import Order, Settings
from monok8s.config.rules.spec import ReleaseKey, Update
from monok8s_pulumi.device import nodespec
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Connection, Host

SETTINGS, PROFILE = Settings(kubelet={"maxPods": 50}), Profile(labels={"rack": "7"})
ALL = Update(settings=SETTINGS, stamp=3, profile=PROFILE, release_key=ReleaseKey(public="k", signatures={"v1": b"s"}))


@pytest.fixture
def sent(monkeypatch):
    def send(protocol, update):
        calls = []
        monkeypatch.setattr(NodeClient, "protocol", protocol)
        monkeypatch.setattr(Connection, "run", lambda _, *words, request=None, **__: calls.append((words, request)))
        nodespec.apply(NodeClient(KEYS, Host(name="w1", address="127.0.0.1")), update)
        return calls

    return send


def test_a_node_gets_one_document(sent):
    assert sent(1, ALL) == [(("ctl", "settings", "put"), ALL)]


def test_a_node_of_3631a2f_gets_each_part_its_own_way_and_the_key_last(sent):
    put, configure, *written = sent(0, ALL)
    assert put == (("ctl", "settings", "put"), Order(settings=SETTINGS, stamp=3))
    assert configure == (("ctl", "configure"), PROFILE)
    assert [words[-2] for words, _ in written] == [f"{paths.REPOSITORY}/v1/manifest.json.sig", str(paths.RELEASE_KEY)]


def test_host_settings_are_refused_for_a_node_that_would_ignore_them(sent):
    with pytest.raises(Failure, match=r"w1 runs an older release, which would ignore `host`"):
        sent(0, Update(settings=Settings(host={"sysctls": {"vm.swappiness": "1"}})))


def test_settings_without_host_are_encoded_as_3631a2f_did():
    assert "host" not in json.loads(documents.encode(SETTINGS))
