import pytest
from cryptography.hazmat.primitives import serialization
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.etcd.rules.controlplane_files import File
from monok8s_pulumi.device import backupfile
from support.pki import PEM, Pair
from unit.workstation.fakes import KEYS

OTHER = replace(KEYS, access_seed=b"o" * 32)


@pytest.fixture
def backup(tmp_path):
    for name in ("ca", "front-proxy-ca", "etcd/ca", "sa"):
        pair = Pair("CN=ca").save(tmp_path / "pki" / name)
    public = pair.key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "pki/sa.crt").unlink()
    (tmp_path / "pki/sa.pub").write_bytes(public)
    (tmp_path / "db").write_bytes(bytes(16) + b"\xed\xda\x0c\xed kubernetesVersion")
    return backupfile.plain(tmp_path / "db", tmp_path / "pki")


def test_it_opens_with_any_of_its_keys_and_no_other(backup):
    sealed = backupfile.sealed(
        backup, [KEYS.access.public, "sk-ssh-ed25519@openssh.com AAAA", f"{OTHER.access.public} me"]
    )
    assert b"PRIVATE KEY" not in sealed and b"kubernetesVersion" not in sealed
    assert backupfile.opened(sealed, KEYS, "f") == backupfile.opened(sealed, OTHER, "f") == backup
    with pytest.raises(Failure, match="made with other keys"):
        backupfile.opened(sealed, replace(KEYS, access_seed=b"x" * 32), "f")


def test_a_key_with_options_opens_it_unless_they_deny_a_root_shell(backup):
    sealed = backupfile.sealed(
        backup, [f'from="192.0.2.0/24" {KEYS.access.public}', f'command="w" {OTHER.access.public}']
    )
    assert backupfile.opened(sealed, KEYS, "f") == backup
    with pytest.raises(Failure, match="made with other keys"):
        backupfile.opened(sealed, OTHER, "f")


@pytest.mark.parametrize("harm", [lambda d: d[:-1], lambda d: d[:60], lambda d: d[:900] + bytes(9) + d[909:]])
def test_a_damaged_file_is_refused(backup, harm):
    with pytest.raises(Failure, match="cut off or damaged"):
        backupfile.opened(harm(backupfile.sealed(backup, [KEYS.access.public])), KEYS, "f")


def test_a_plain_snapshot_in_its_place_is_told_the_way(backup):
    with pytest.raises(Failure, match="--snapshot and --pki"):
        backupfile.opened(backup.snapshot, KEYS, "f")


def test_keys_that_passed_through_an_editor_and_the_folder_above_read_the_same(backup, tmp_path):
    for name, content in backup.pki.items():
        (tmp_path / "pki" / name).write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    assert backupfile.plain(tmp_path / "db", tmp_path) == backup


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("pki/etcd/ca.key", None, "there is no file .*etcd/ca.key"),
        ("pki/ca.key", Pair("CN=other").key_pem, "ca.key is not the key of ca.crt"),
        ("pki/sa.pub", b"text", "not plain PEM"),
        ("pki/ca.crt", bytes(1 << 17), "larger than"),
        ("db", b"\x1f\x8b", "is no snapshot of etcd"),
    ],
    ids=["missing", "mismatched", "no PEM", "huge", "gzipped"],
)
def test_a_wrong_part_is_named(backup, tmp_path, file, content, cause):
    (tmp_path / file).write_bytes(content) if content else (tmp_path / file).unlink()
    with pytest.raises(Failure, match=cause):
        backupfile.plain(tmp_path / "db", tmp_path / "pki")


def test_other_files_among_the_keys_come_along(backup, tmp_path):
    for name in ("encryption.yaml", "apiserver.key"):
        (tmp_path / "pki" / name).write_text(name)
    backup = backupfile.plain(tmp_path / "db", tmp_path / "pki")
    assert backup.extras.files == {"/etc/kubernetes/pki/encryption.yaml": File(content=b"encryption.yaml")}
    assert backupfile.opened(backupfile.sealed(backup, [KEYS.access.public]), KEYS, "f") == backup
