"""apt and the engine are stood in for: the real ones would change this machine."""

import os
import platform

import pytest

from tools import process
from tools.console import SetupError
from tools.docker import buildhost, emulation, engine
from tools.programs import debian

HANDLER = "enabled\nflags: F\nmagic 7f454c460201010000000000000000000200b700\n"
POLICY = "qemu-user-static:\n  Installed: (none)\n  Candidate: {}\n  Version table:"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    packages = []

    def apt(_, command, *__, **___):
        if "install" in command:
            packages.extend(command[command.index("install") + 2 :])
            (tmp_path / "qemu-aarch64").write_text(HANDLER)

    monkeypatch.setattr(process, "run", apt)
    monkeypatch.setattr(process, "ask", lambda *_, **__: POLICY.format("1:8.2.2+ds-0ubuntu1"))
    monkeypatch.setattr(engine, "ensure", lambda: None)
    monkeypatch.setattr(debian, "is_host", lambda: True)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(emulation, "HANDLERS", tmp_path)
    monkeypatch.setattr(buildhost, "LOOP_CONTROL", tmp_path / "absent")
    return packages


def test_emulation_is_installed_once_and_missing_loop_devices_are_told(installed, capsys):
    assert buildhost.prepare() == buildhost.prepare() == 0
    assert installed == ["qemu-user-static", "binfmt-support"]
    assert "modprobe loop" in capsys.readouterr().err


def test_where_the_old_package_is_gone_its_successor_is_installed(installed, monkeypatch):
    monkeypatch.setattr(process, "ask", lambda *_, **__: POLICY.format("(none)"))
    assert buildhost.prepare() == 0
    assert installed == ["qemu-user-binfmt"]


def test_it_needs_root(installed, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(SetupError, match="As root, run: make build-host"):
        buildhost.prepare()
    assert installed == []


def test_with_no_init_the_handler_is_registered_directly(installed, monkeypatch, tmp_path):
    def run(_, command, *__, **___):
        if command[0] == "update-binfmts":
            (tmp_path / command[-1]).write_text(HANDLER)

    monkeypatch.setattr(process, "run", run)
    assert buildhost.prepare() == 0
    assert not emulation.is_missing()


def test_a_package_that_registers_no_handler_is_no_success(installed, monkeypatch):
    monkeypatch.setattr(process, "run", lambda *_, **__: None)
    with pytest.raises(SetupError, match="no arm64 handler"):
        buildhost.prepare()
