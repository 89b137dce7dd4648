import errno
import os

import pytest

from monok8s.base import files, paths
from monok8s.system import logrotation, servicelog
from unit.node.rig import move_paths

LINE = b"x" * 99 + b"\n"


@pytest.fixture
def kubelet(monkeypatch, tmp_path):
    """Its log, held open as OpenRC does."""
    move_paths(monkeypatch, tmp_path)
    monkeypatch.setattr(logrotation, "LIMIT", 1000)
    paths.LOGS.mkdir(parents=True)
    with (paths.LOGS / "kubelet.log").open("ab", buffering=0) as log:
        yield log


def held():
    return {file.name: file.read_bytes() for file in paths.LOGS.iterdir() if file.is_file()}


def test_nothing_is_written_when_there_is_nothing_to_do(kubelet, tmp_path):
    kubelet.write(LINE * 10)
    files.write(paths.LOGS / "sshd.1.log", LINE * 15)
    files.write(paths.LOGS / "previous/sshd.log", LINE * 15)
    for path in tmp_path.rglob("*"):
        os.utime(path, (1, 1))
    logrotation.rotate()
    assert {path.stat().st_mtime for path in tmp_path.rglob("*")} == {1}


def test_the_service_writes_on_into_an_empty_file_and_one_older_half_is_kept(kubelet):
    for letter in (b"a", b"b"):
        kubelet.write(letter * 1001)
        logrotation.rotate()
    kubelet.write(b"next\n")
    assert held() == {"kubelet.log": b"next\n", "kubelet.1.log": b"b" * 1001}


def test_of_a_flood_the_end_is_kept(kubelet):
    kubelet.write(LINE * 500 + b"end\n")
    logrotation.rotate()
    assert held()["kubelet.1.log"] == (LINE * 500 + b"end\n")[-2000:]


def test_a_mark_outlasts_rotations(kubelet):
    kubelet.write(LINE * 500)
    first = servicelog.mark("kubelet")
    kubelet.write(b"one\n")
    logrotation.rotate()
    second = servicelog.mark("kubelet")
    kubelet.write(b"two\n")
    assert (servicelog.since("kubelet", first), servicelog.since("kubelet", second)) == (["one", "two"], ["two"])
    kubelet.write(LINE * 11)
    logrotation.rotate()
    assert servicelog.since("kubelet", first)[:2] == ["two", "x" * 99]
    assert (servicelog.mark("absent"), servicelog.since("absent", 0)) == (0, [])


def test_a_full_disk_is_freed_and_every_log_has_its_turn(kubelet, monkeypatch):
    def write_chunks(path, *rest, real=files.write_chunks):
        if path.parent == paths.LOGS:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(path, *rest)

    kubelet.write(LINE * 11)
    files.write(paths.LOGS / "sshd.log", LINE * 11)
    monkeypatch.setattr(files, "write_chunks", write_chunks)
    with pytest.raises(OSError, match="No space"):
        logrotation.rotate()
    assert held() == {"kubelet.log": b"", "sshd.log": b""}


def test_the_bootstrap_log_waits_for_an_enrolment_but_not_for_ever(kubelet):
    files.write(paths.BOOTSTRAP_LOG, LINE * 11)
    files.write(paths.ENROLMENT, "{}")
    logrotation.rotate()
    assert held()["bootstrap.log"]
    os.utime(paths.ENROLMENT, (1, 1))
    logrotation.rotate()
    assert not held()["bootstrap.log"]


def test_the_fans_log_in_memory_has_a_smaller_limit(kubelet):
    files.write(paths.RUN / "fan.log", bytes(logrotation.SMALL_LIMIT + 1))
    logrotation.rotate()
    assert (paths.RUN / "fan.log").stat().st_size == 0
