import pytest

from monok8s.host import waiting
from monok8s_pulumi.steps import follow
from monok8s_pulumi.workstation import patience
from workstation.fakes import Clock


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (follow, patience, waiting):
        monkeypatch.setattr(module, "time", clock)
    return clock
