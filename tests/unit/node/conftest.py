import os

import pytest

from monok8s.model.slot import Slot
from monok8s.system import pause
from support import bundles
from unit.node import rig as rigs


@pytest.fixture(autouse=True)
def _node_environment(monkeypatch):
    monkeypatch.setenv("PATH", bundles.PATH)
    # It would wait for every other program's writes.
    monkeypatch.setattr(os, "sync", lambda: None)


@pytest.fixture(scope="session")
def bundle():
    return bundles.make_bundle()


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    return bundles.make_key(tmp_path_factory.mktemp("key"))


@pytest.fixture(scope="session")
def other_key(tmp_path_factory):
    return bundles.make_key(tmp_path_factory.mktemp("key"))


@pytest.fixture(scope="session")
def new_bundle():
    return bundles.make_bundle(rigs.NEW)


@pytest.fixture
def rig(request, monkeypatch, tmp_path, key, new_bundle):
    with rigs.serving() as depot:
        rig = rigs.Rig(monkeypatch, tmp_path, depot, key, getattr(request, "param", Slot.A))
        rig.publish(new_bundle)
        yield rig


@pytest.fixture
def cut_before(monkeypatch):
    def cut(step, task):
        def before(name):
            if name == step:
                raise rigs.PowerCut

        with monkeypatch.context() as patch, pytest.raises(rigs.PowerCut):
            patch.setattr(pause, "before", before)
            task()

    return cut
