"""Old values leave a real etcd's log, and it starts again without them."""

import pytest

from monok8s.base import paths
from monok8s.base.retry import wait
from monok8s.etcd import client as etcd
from monok8s.etcd import wal
from monok8s.etcd.rules.encryption import Key, stale_writes
from support.etcd import Members
from unit.node.rig import move_paths


@pytest.mark.slow
def test_the_log_is_cleared_only_of_secrets_in_another_form(monkeypatch, tmp_path):
    def log():
        return {file.name: b"precious" in file.read_bytes() for file in paths.ETCD.glob("member/wal/*.wal")}

    def start():
        members.start("cp1")
        wait(lambda: members.ctl("cp1", "get", "none"), 60, quiet=True)

    move_paths(monkeypatch, tmp_path)
    members, key = Members(monkeypatch, tmp_path, 1), Key.after(())
    members.manifest("cp1", "cp1")
    etcd.set_flags({"snapshot-count": "1000"})
    try:
        start()
        members.ctl("cp1", "put", "/registry/secrets/a/b", key.prefix.decode())
        before = log()
        wal.remove(stale_writes(key), members.addresses["cp1"])
        assert log() == before
        members.ctl("cp1", "put", "/registry/secrets/a/b", "k8s:enc:other:precious" * 20)
        members.ctl("cp1", "put", "/registry/secrets/a/b", f"{key.prefix.decode()}kept")
        assert list(log().values()) == [True]
        wal.remove(stale_writes(key), members.addresses["cp1"])
        assert list(log().values()) == [False]
        members.stop()
        start()
        assert members.ctl("cp1", "get", "/registry/secrets/a/b").endswith("kept\n")
    finally:
        members.stop()
