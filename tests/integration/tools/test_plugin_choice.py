"""Which plugin gets installed. A stand-in `pulumi` plays the download."""

import os
import time

import pytest

from tools import files, process
from tools.console import SetupError
from tools.pulumi import plugins

UNREACHABLE = 'echo tried >> "$0.calls"; echo "warning: no such host. Will retry in 80ms"; exec sleep 60'
REACHABLE = 'd="$PULUMI_HOME/plugins/resource-$5-v$6"; mkdir -p "$d"; echo original > "$d/pulumi-resource-$5"'


@pytest.fixture
def installed(tmp_path, monkeypatch):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    for name in ("COMMAND", "DOCKER"):
        monkeypatch.delenv(f"MONOK8S_{name}_PLUGIN", raising=False)
    files.write(tmp_path / "pulumi", f"#!/bin/sh\n{UNREACHABLE}\n", 0o755)
    return plugins.path_in(tmp_path / "home", "command")


def test_a_failed_download_is_quick_said_once_and_tried_again_a_day_later(tmp_path, installed, capsys):
    started = time.monotonic()
    for _ in range(2):
        plugins.ensure(["command", "docker"])
    assert time.monotonic() - started < 20
    assert "offline_plugins.command" in installed.read_text()
    assert (tmp_path / "pulumi.calls").read_text() == "tried\n"
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("offline ones for: command, docker")

    files.write(tmp_path / "pulumi", f"#!/bin/sh\n{REACHABLE}\n", 0o755)
    os.utime(tmp_path / "cache/plugins/download-failed", (0, time.time() - plugins.RETRY_SECONDS))
    plugins.ensure(["command"])
    assert installed.read_text() == "original\n"


@pytest.mark.parametrize(
    "complaint",
    [
        'echo "error: 429 HTTP error fetching plugin"; exit 1',
        'echo "read: connection reset by peer"; echo "Will retry in 80ms"; exec sleep 60',
    ],
)
def test_a_busy_server_or_a_cut_connection_is_tried_again_at_once(tmp_path, installed, monkeypatch, complaint):
    monkeypatch.setattr(process, "RETRY_PAUSES", (0,))
    once = f'if [ ! -e "$0.tried" ]; then touch "$0.tried"; {complaint}; fi'
    files.write(tmp_path / "pulumi", f"#!/bin/sh\n{once}\n{REACHABLE}\n", 0o755)
    plugins.ensure(["command"])
    assert installed.read_text() == "original\n"
    assert not plugins.downloads_failed()


def test_a_given_binary_is_used_while_it_is_given(tmp_path, installed, monkeypatch):
    monkeypatch.setenv("MONOK8S_COMMAND_PLUGIN", str(tmp_path / "mine"))
    with pytest.raises(SetupError, match="MONOK8S_COMMAND_PLUGIN names"):
        plugins.ensure(["command"])
    files.write(tmp_path / "mine", "mine", 0o755)
    plugins.ensure(["command"])
    assert installed.read_text() == "mine"
    monkeypatch.delenv("MONOK8S_COMMAND_PLUGIN")
    plugins.ensure(["command"])
    assert "offline_plugins.command" in installed.read_text()


def test_a_plugin_that_the_user_installed_stays(installed):
    files.write(installed, "theirs", 0o755)
    plugins.ensure(["command"])
    assert installed.read_text() == "theirs"
