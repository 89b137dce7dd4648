"""A fault ends in one message. Any exception but SystemExit would be a traceback."""

import io
import os
import sys

import pytest

from integration.plugins.harness import Project
from monok8s_pulumi.cli.main import main


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("empty"))


@pytest.fixture
def message(project, monkeypatch):
    for name in os.environ.keys() - project.env.keys() | {"DEBUG"}:
        monkeypatch.delenv(name, raising=False)
    for name in project.env.keys() - {"DEBUG", "PYTEST_CURRENT_TEST"}:
        monkeypatch.setenv(name, project.env[name])
    monkeypatch.chdir(project.folder)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["monok8s", *line.split()])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"junk\n")))
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code

    return run


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("status -s test", "the stack test has no device yet"),
        ("status -s absent", "no stack named 'absent'"),
        ("ssh -s test cp1 -- true", "has flashed no cp1"),
        ("kubeconfig -s test", "has no cluster yet"),
        ("retry -s test", "has no cluster yet"),
        ("keys import absent.json", "No such file"),
        ("keys import", "standard input cannot be read"),
        ("step flash", "the request on standard input cannot be read"),
    ],
)
def test_a_fault_is_one_message(message, line, words):
    assert words in message(line)


@pytest.mark.parametrize(("line", "program"), [("status", "pulumi"), ("lab power-on -s test cp1", "docker")])
def test_a_missing_program_is_named(message, monkeypatch, tmp_path, line, program):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert message(line) == f"monok8s: `{program}` is not on the PATH; install it"


@pytest.mark.parametrize("line", ["", "keys", "lab power-on", "step nothing"])
def test_a_wrong_call_shows_the_usage(message, capsys, line):
    assert message(line) == 2
    assert capsys.readouterr().err.startswith("usage: monok8s")
