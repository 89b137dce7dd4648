import stat
import subprocess
import threading

import pytest

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s_pulumi.build import bundles
from monok8s_pulumi.steps import prepare
from monok8s_pulumi.steps.keys import make
from monok8s_pulumi.steps.requests import KeysRequest
from monok8s_pulumi.workstation import sshagent
from monok8s_pulumi.workstation.keys import StackKeys
from unit.workstation.fakes import KEYS

PAIRS = {
    "access": KEYS.access,
    "release": KEYS.release,
    "installer": KEYS.installer,
    "cp1": KEYS.host("cp1"),
    "w1": KEYS.host("w1"),
}


def test_the_same_seeds_always_give_the_same_keys():
    # Devices hold these, so a change locks every stack out of its fleet.
    assert {name: pair.public.removeprefix("ssh-ed25519 ") for name, pair in PAIRS.items()} == {
        "access": "AAAAC3NzaC1lZDI1NTE5AAAAINdamAGCsQq31Uv+08lkBzoO4XLz2qYjJa8CGmj3B1Ea",
        "release": "AAAAC3NzaC1lZDI1NTE5AAAAIFtkicnH/Q3PUFRefBZIhu9ASR7AbH8bEjBBeX6BF1Ne",
        "installer": "AAAAC3NzaC1lZDI1NTE5AAAAIFNRDEFsBFsHeeSmN1nP+j6tFt4yDkmCj7DflBQ6QKjd",
        "cp1": "AAAAC3NzaC1lZDI1NTE5AAAAIOyYbGjbbR1pDbN5mFBosgwsoFHOAQaEjScj2YOL6G/3",
        "w1": "AAAAC3NzaC1lZDI1NTE5AAAAIEC+hBnGokjF3CnZH8M54RVU56sC/o5S/I4Odi2o6wi9",
    }


@pytest.mark.parametrize("name", PAIRS)
def test_openssh_reads_the_private_key(name, tmp_path):
    files.write(path := tmp_path / "key", PAIRS[name].private, 0o600)
    assert subprocess.check_output(["ssh-keygen", "-y", "-f", path], text=True).strip() == PAIRS[name].public


def test_a_device_named_installer_does_not_get_the_installers_key():
    assert KEYS.host("installer").public != KEYS.installer.public


def test_the_agent_signs_as_openssh_does_with_the_key_itself(tmp_path):
    files.write(path := tmp_path / "key", KEYS.release.private, 0o600)
    sign = ["ssh-keygen", "-q", "-Y", "sign", "-f", path, "-n", names.SIGNATURE_NAMESPACE]
    assert bundles.sign(b"a manifest", KEYS) == subprocess.check_output(sign, input=b"a manifest")


def test_the_agent_shows_only_the_public_key_to_its_user_and_leaves_nothing():
    threads = threading.active_count()
    with sshagent.serving(KEYS.access_seed) as agent:
        assert stat.S_IMODE(agent.directory.stat().st_mode) == 0o700
        assert [file.read_text() for file in agent.directory.iterdir() if file.is_file()] == [KEYS.access.public + "\n"]
    assert not agent.directory.exists()
    assert threading.active_count() <= threads


def test_a_new_stack_gets_keys_of_its_own(monkeypatch):
    monkeypatch.delenv(prepare.PREVIOUS_OUTPUT, raising=False)
    made = [make(KeysRequest()) for _ in range(2)]
    parts = {part for keys in made for part in (keys.stack_id, keys.access_seed, keys.release_seed, keys.host_seed)}
    assert len(parts) == 8
    assert documents.decode(documents.encode(made[0]), StackKeys, "keys") == made[0]


def test_keys_stay_until_an_import_replaces_them(monkeypatch):
    monkeypatch.setenv(prepare.PREVIOUS_OUTPUT, documents.encode(KEYS).decode())
    imported = StackKeys.generate()
    assert make(KeysRequest()) == KEYS
    assert make(KeysRequest(imported=imported)) == imported


def test_unreadable_keys_are_not_made_anew(monkeypatch):
    monkeypatch.setenv(prepare.PREVIOUS_OUTPUT, "{")
    with pytest.raises(Failure, match="the stack's keys cannot be read"):
        make(KeysRequest())
