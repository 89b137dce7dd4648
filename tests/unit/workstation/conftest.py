import pytest

from monok8s.base import retry
from monok8s_pulumi.steps import follow
from unit.workstation import stackless
from unit.workstation.fakefleet import FakeFleet
from unit.workstation.fakes import Clock


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (follow, retry):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def fake(monkeypatch, clock, tmp_path):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    return FakeFleet(monkeypatch, clock)


@pytest.fixture
def stackless_run(tmp_path, monkeypatch):
    return stackless.runner(tmp_path, monkeypatch)
