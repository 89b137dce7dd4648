import os

import pytest

from support import bundles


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
