import subprocess
import sys
from pathlib import Path

import pytest

from tools import files, virtualenv
from tools.console import SetupError

UV = Path(sys.prefix, "bin/uv")


def test_a_python_that_is_too_new_gives_way_to_one_that_uv_finds(tmp_path, monkeypatch):
    own = sys.version_info[:2]
    files.link(tmp_path / "bin/python3", Path(sys.executable).resolve())
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    monkeypatch.setattr(sys, "executable", "/the/python/that/has/no/wheels")
    env = {"UV_CACHE_DIR": str(tmp_path / "uv"), "UV_PYTHON_DOWNLOADS": "never"}
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path))
    with pytest.raises(SetupError, match=r"Install a Python from 3\.11 to 3\.14"):
        virtualenv._make(tmp_path / "venv", UV, env | {"PATH": str(tmp_path / "empty")})
    virtualenv._make(tmp_path / "venv", UV, env | {"PATH": str(tmp_path / "bin")})
    ask = [tmp_path / "venv/bin/python", "-c", "import sys; print(sys.version_info[:2])"]
    assert subprocess.check_output(ask, text=True) == f"{own}\n"

    assert virtualenv._is_usable(tmp_path / "venv")
    monkeypatch.setattr(virtualenv, "NEWEST_PYTHON", (3, 10))
    assert not virtualenv._is_usable(tmp_path / "venv")
