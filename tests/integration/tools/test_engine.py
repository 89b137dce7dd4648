"""Choosing and starting an engine, with stand-ins for `docker` and `dockerd`."""

import json
import os

import pytest

from tools import files, places
from tools.console import SetupError
from tools.docker import engine


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second")
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    return lambda path, script: files.write(tmp_path / path, f"#!/bin/sh\n{script}\n", 0o755)


def client(version):
    return f'[ "$1" != buildx ] && echo "Docker version {version}, build 0"'


def test_a_client_without_buildkit_gives_way_to_one_with_it(tmp_path, program):
    program("first/docker", client("28.2.2"))
    with pytest.raises(SetupError, match="buildx"):
        engine.ensure()
    program("second/docker", client("20.10.24"))
    engine.ensure()
    assert (places.programs() / "docker").readlink() == tmp_path / "second/docker"


CONTAINERD = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}


def client_of(info):
    return f"if [ \"$1\" = info ]; then echo '{json.dumps(info)}'; fi"


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}, "installed as a snap"),
        ({"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]}, "is rootless"),
        ({"ServerVersion": "28.2.2", **CONTAINERD}, r"Docker 28\.2\.2 keeps its images in containerd's store"),
    ],
)
def test_an_engine_that_cannot_build_is_named_but_may_still_be_swept(program, info, words):
    program("first/docker", client_of(info))
    with pytest.raises(SetupError, match=words):
        engine.ensure()
    engine.ensure(any_kind=True)


@pytest.mark.parametrize(
    "info",
    [
        {"ServerVersion": "28.3.0", **CONTAINERD},
        {"ServerVersion": "29.0.1", **CONTAINERD},
        {"ServerVersion": "20.10.24+dfsg1", "DriverStatus": [["Backing Filesystem", "extfs"]], "SecurityOptions": None},
    ],
)
def test_other_engines_are_taken(program, info, tmp_path):
    program("first/docker", f'echo "$1" >> {tmp_path}/calls; {client_of(info)}')
    engine.ensure()
    assert "info" in (tmp_path / "calls").read_text()


def test_an_engine_that_the_user_named_is_not_replaced(program, monkeypatch):
    program("first/docker", "exit 1")
    monkeypatch.setenv("DOCKER_HOST", "unix://theirs.sock")
    with pytest.raises(SetupError, match=r"No Docker engine answers at unix://theirs\.sock"):
        engine.ensure()


def test_without_root_it_says_what_to_install(program, monkeypatch):
    program("first/docker", "exit 1")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(SetupError, match="Install Docker"):
        engine.ensure()


def test_pid_files_from_before_a_restart_do_not_stop_a_start(tmp_path, program):
    own = engine.OwnEngine(tmp_path / "data", tmp_path / "run")
    stale = [own.runtime / "docker.pid", own.runtime / "exec/containerd/containerd.pid"]
    for pid_file in stale:
        files.write(pid_file, str(os.getpid()))
    program("first/docker", f"[ -e {tmp_path}/started ]")
    program("first/dockerd", f'echo "$@" > {tmp_path}/started; exec /bin/sleep 2')
    own.start()
    assert not any(pid_file.exists() for pid_file in stale)
    assert "--iptables=false" in (tmp_path / "started").read_text()


def test_an_engine_that_dies_shows_its_log(tmp_path, program):
    program("first/docker", "exit 1")
    program("first/dockerd", "echo no cgroups; exit 1")
    files.write(tmp_path / "run/dockerd.log", "panic")
    with pytest.raises(SetupError, match="no cgroups"):
        engine.OwnEngine(tmp_path / "data", tmp_path / "run").start()
    assert (tmp_path / "run/dockerd.previous.log").read_text() == "panic"
