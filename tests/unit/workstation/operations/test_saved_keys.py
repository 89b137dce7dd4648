"""`monok8s keys export` and `import`, on a real file backend."""

import codecs
import json
import os
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from integration.plugins.harness import Project
from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s_pulumi.device.ssh import Host
from monok8s_pulumi.operations import keys
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps.requests import Flashed, LabRequest
from monok8s_pulumi.workstation.keys import MAX_SIZE, StackKeys, parse
from tools.offline_plugins import values
from unit.workstation.fakes import KEYS

pytestmark = pytest.mark.slow
SAVED = documents.encode(KEYS).decode() + "\n"
OTHER = documents.encode(StackKeys.generate()).decode() + "\n"
SEED = json.loads(SAVED)["hostSeed"]


def monok8s(project, *arguments, stdin=""):
    command = [sys.executable, "-c", "from monok8s_pulumi.cli.main import main; main()", *arguments]
    return subprocess.run(command, cwd=project.folder, env=project.env, input=stdin, capture_output=True, text=True)


def command_state(step, stdout):
    return {
        "urn": f"urn:pulumi:test::plugins::command:local:Command::{step}",
        "type": "command:local:Command",
        "custom": False,
        "outputs": {"create": f"exec monok8s step {step}", "stdout": stdout},
    }


def test_a_lab_keeps_its_name_when_its_stack_is_renamed(tmp_path, monkeypatch):
    project, network = Project(tmp_path), command_state("lab-network", "")
    network["outputs"]["stdin"] = documents.encode(LabRequest(lab="plugins-test")).decode()
    (tmp_path / "state.json").write_text(json.dumps({"version": 3, "deployment": {"resources": [network]}}))
    project.pulumi("stack", "import", "--file=state.json")
    project.pulumi("stack", "rename", "renamed")
    monkeypatch.chdir(tmp_path)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    assert (Stack(None).lab.name, Stack("never-made").lab.name) == ("plugins-test", "plugins-never-made")


@pytest.fixture(scope="module")
def flashed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("flashed"))
    host = Host(name="cp1", address="127.0.0.1")
    device = Flashed(
        host=host, role="control-plane", board="lab", endpoint="", stack_id=KEYS.stack_id, install="", settings=""
    )
    secret = {key: mark for key, mark in values.secret("").items() if mark} | {"plaintext": json.dumps(SAVED.strip())}
    salt = yaml.safe_load((project.folder / "Pulumi.test.yaml").read_text())["encryptionsalt"]
    deployment = {
        "secrets_providers": {"type": "passphrase", "state": {"salt": salt}},
        "resources": [command_state("keys", secret), command_state("flash", documents.encode(device).decode())],
    }
    state = {"version": 3, "deployment": deployment}
    (project.folder / "state.json").write_text(json.dumps(state))
    project.pulumi("stack", "import", "--file=state.json")
    return project


def test_exported_keys_reach_a_new_stack_encrypted(flashed, tmp_path):
    file, new = tmp_path / "keys.json", Project(tmp_path)
    assert monok8s(flashed, "keys", "export", str(file)).returncode == 0
    imported = monok8s(new, "keys", "import", str(file))
    assert imported.returncode == 0
    assert new.pulumi("config", "get", "keys") == SAVED
    assert SEED not in (tmp_path / "Pulumi.test.yaml").read_text() + imported.stdout + imported.stderr


def test_keys_that_no_update_has_applied_yet_are_exported_and_rotated(tmp_path):
    new = Project(tmp_path)
    too_early = monok8s(new, "keys", "export")
    assert (too_early.returncode, too_early.stderr) == (1, "monok8s: the stack test has no keys yet; run `pulumi up`\n")
    monok8s(new, "keys", "secure-boot", "db.crt")
    first = parse(monok8s(new, "keys", "export").stdout.encode(), "it")
    monok8s(new, "keys", "rotate")
    second = parse(monok8s(new, "keys", "export").stdout.encode(), "it")
    assert first.secure_boot.certificate == second.secure_boot.certificate == (tmp_path / "db.crt").read_bytes()
    assert [former.access_seed for former in second.former] == [first.access_seed]


def test_without_a_file_the_keys_go_to_standard_output(flashed):
    assert monok8s(flashed, "keys", "export").stdout == SAVED


def test_a_stack_with_devices_refuses_other_keys(flashed):
    refused = monok8s(flashed, "keys", "import", stdin=OTHER)
    assert refused.returncode == 1
    assert "has flashed cp1 with other keys" in refused.stderr
    assert ":keys" not in (flashed.folder / "Pulumi.test.yaml").read_text()


@pytest.mark.parametrize(
    "data",
    [
        SAVED.replace("\n", "\r\n").encode(),
        json.dumps(json.loads(SAVED), indent=2).replace("\n", "\r\n").encode(),
        SAVED.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + SAVED.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + SAVED.encode("utf-16-be"),
    ],
    ids=["crlf", "indented", "bom", "utf-16-le", "utf-16-be"],
)
def test_a_file_that_another_system_has_saved_is_read(data):
    assert parse(data, "saved") == KEYS


BAD = {
    "empty": (b"", "cannot be read"),
    "junk": (bytes(range(256)), "cannot be read"),
    "cut-off": (SAVED[:-20].encode(), "cannot be read"),
    "half-utf-16": (SAVED.encode("utf-16")[:-1], "cannot be read"),
    "short-seed": (SAVED.replace(SEED, SEED[4:]).encode(), "hostSeed"),
    "newer": (b'{"format": 2}', "use a newer monok8s"),
    "too-large": (SAVED.encode() + b" " * MAX_SIZE, "larger than 64 KiB"),
}


@pytest.mark.parametrize(("data", "words"), BAD.values(), ids=BAD)
def test_anything_else_is_refused_without_being_shown(data, words, tmp_path):
    (tmp_path / "saved").write_bytes(data)
    with pytest.raises(Failure, match=f"saved .*{words}.*keys export") as refusal:
        keys.import_(None, str(tmp_path / "saved"))
    assert SEED[4:20] not in str(refusal.value)


@pytest.mark.parametrize("before", [None, "", SAVED], ids=["new", "empty", "same"])
def test_only_its_owner_can_read_an_export(before, tmp_path):
    file = tmp_path / "keys"
    if before is not None:
        file.write_text(before)
        file.chmod(0o644)
    keys.export(SimpleNamespace(setting=lambda _: SAVED), str(file))
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (SAVED, 0o600)


def test_an_export_overwrites_no_other_keys(tmp_path):
    (tmp_path / "keys").write_text(OTHER)
    with pytest.raises(Failure, match="holds something else"):
        keys.export(SimpleNamespace(setting=lambda _: SAVED), str(tmp_path / "keys"))
    assert (tmp_path / "keys").read_text() == OTHER


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_an_export_goes_only_into_an_ordinary_file(make, tmp_path):
    make(tmp_path / "keys")
    with pytest.raises(Failure, match="not an ordinary file"):
        keys.export(SimpleNamespace(setting=lambda _: SAVED), str(tmp_path / "keys"))
