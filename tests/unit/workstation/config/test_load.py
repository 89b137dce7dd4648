import contextvars
import json
import os
import shutil
import subprocess
import sys

import pulumi
import pytest

from monok8s_pulumi.config.checks import stray
from monok8s_pulumi.config.load import load_config

PROGRAM = """
from monok8s_pulumi.config.load import load_config
print("loaded", load_config().version)
"""


def load_with(keys, secret=()):
    def load():
        prefix = f"{pulumi.get_project()}:"
        given = {prefix + key: value for key, value in keys.items()} | {"kubernetes:context": "not ours"}
        pulumi.runtime.set_all_config(given, [prefix + key for key in secret])
        return load_config()

    return contextvars.copy_context().run(load)


def test_configuration_set_in_the_process_is_read_with_its_secret_marks(monkeypatch):
    logged = []
    monkeypatch.setattr(pulumi.log, "error", logged.append)
    keys = {"version": "1.34.3", "devices": json.dumps({"a": {"role": "control-plane", "board": "lab"}}), "keys": "x"}
    assert list(load_with(keys, secret=["keys"]).devices) == ["a"]
    with pytest.raises(SystemExit):
        load_with(keys)
    assert "keys: is not marked secret" in logged[0]


@pytest.fixture
def cli(tmp_path):
    if not shutil.which("pulumi"):
        pytest.skip("needs the Pulumi CLI on the PATH")
    (tmp_path / "Pulumi.yaml").write_text("name: monok8s\nruntime: python\n")
    (tmp_path / "__main__.py").write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")} | {
        "PULUMI_BACKEND_URL": tmp_path.as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "test",
        "PULUMI_HOME": str(tmp_path / "home"),
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_SKIP_UPDATE_CHECK": "true",
    }

    def run(*arguments):
        command = ["pulumi", "--non-interactive", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout + done.stderr

    assert run("stack", "init", "dev")[0] == 0
    return run


def add_config(folder, *lines):
    with (folder / "Pulumi.dev.yaml").open("a") as file:
        file.write("config:\n" + "".join(f"  monok8s:{line}\n" for line in lines))


@pytest.mark.slow
def test_a_real_preview_reads_the_stack(cli, tmp_path):
    add_config(tmp_path, "version: 1.34.3", "devices: {cp1: {role: control-plane, board: lab}}", "cluster:")
    assert cli("config", "set", "--secret", "keys", "hunter2")[0] == 0
    status, output = cli("preview")
    assert status == 0
    assert "loaded v1.34.3" in output


SMALLEST = ("version: 1.34.3", "devices: {cp1: {role: control-plane, board: lab}}")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("monok8s:upgrade: {paused: true}", '"monok8s:upgrade": is outside `config:`, in line 5 of Pulumi.dev.yaml'),
        ("  monok8:upgrade: {paused: true}", "this project is named monok8s; write monok8s:upgrade"),
    ],
)
@pytest.mark.slow
def test_a_real_preview_refuses_a_key_that_pulumi_would_drop(cli, tmp_path, line, words):
    add_config(tmp_path, *SMALLEST)
    with (tmp_path / "Pulumi.dev.yaml").open("a") as file:
        file.write(f"{line}\n")
    status, output = cli("preview")
    assert status != 0
    assert words in output


def test_only_pulumis_keys_and_holders_of_anchors_may_stand_outside_config(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: home\nstackConfigDir: stacks\n")
    (tmp_path / "stacks").mkdir()
    text = "environment: [a]\nx-shared: {a: &w {role: worker}}\nconfig:\n  home:devices: {w1: *w}\nupgrade: {}\n"
    (tmp_path / "stacks/Pulumi.dev.yaml").write_text(text, "utf-16", newline="\r\n")
    file = stray.stack_file(tmp_path / "Pulumi.yaml", "dev")
    assert [mistake.path for mistake in stray.outside_config(file)] == ['"upgrade"']
    assert not list(stray.outside_config(tmp_path / "Pulumi.absent.yaml"))


def test_a_key_copied_from_the_docs_is_refused_in_another_project_and_other_peoples_keys_are_not():
    names = ["home:version", "monok8s:upgrade", "monok8s:own", "home-app:version", "kubernetes:cluster"]
    assert [mistake.fix for mistake in stray.of_another_project(names, "home")] == ["write home:upgrade"]


@pytest.mark.slow
def test_a_real_preview_fails_with_the_mistakes_and_nothing_else(cli, tmp_path):
    add_config(tmp_path, "version: 1.30", "devices: {w1: {role: worker, board: lab}}", "imag: {}", "keys: hunter2")
    assert cli("config", "set", "--secret", "--path", "cluster.name", "Hunter_2")[0] == 0
    status, output = cli("preview")
    assert status != 0
    for words in ("5 mistakes", "unquoted 1.30", "did you mean image?", "neither a control plane", "not marked secret"):
        assert words in output
    for noise in ("traceback", "unhandled", "exit code", "hunter"):
        assert noise not in output.lower()
