import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.build import docker
from tools import files

SYMBOLS = [f"CONFIG_{number}: board.config wants y, and it is m" for number in range(100)]


def test_a_builds_error_is_all_that_its_failed_step_said_of_it():
    progress = [
        "#7 0.1 error: another step has overcome this",
        "#9 [configure 3/3] RUN build",
        "#9 1.5 warming up",
        "#9 2.0 error: it did not take:",
        *(line for symbol in SYMBOLS for line in (f"#9 2.0 {symbol}", "#7 2.0 meanwhile")),
        "#9 ERROR: executor failed running [build]: exit code: 1",
        "------",
    ]
    assert docker.own_error(progress).splitlines() == ["it did not take:", *SYMBOLS]


def test_a_step_that_explains_nothing_has_no_error_of_its_own():
    assert docker.own_error(["#9 2.0 E: no such package", "#9 ERROR: exit code: 100"]) == ""


@pytest.mark.parametrize(
    ("said", "told"),
    [
        ("permission denied while trying to connect to the docker API at unix:///a", "join the group `docker`"),
        ("Cannot connect to the Docker daemon at unix:///a. Is the docker daemon running?", "no Docker engine answers"),
    ],
)
def test_an_engine_that_refuses_the_user_is_not_taken_for_one_that_is_off(tmp_path, monkeypatch, said, told):
    files.write(tmp_path / "docker", f"#!/bin/sh\necho '{said}' >&2\nexit 1\n", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Failure, match=told):
        docker.call("images")
