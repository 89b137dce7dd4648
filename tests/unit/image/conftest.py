import importlib

import pytest

from monok8s_pulumi.workstation import sources


@pytest.fixture
def script(monkeypatch):
    """Imports one of the build's scripts, which import each other by their bare names."""
    monkeypatch.syspath_prepend(sources.ROOT / "image/build")
    return importlib.import_module
