import os

import pytest

from monok8s.base import files, paths
from monok8s.upgrade.host import logs
from unit.node.rig import move_paths

TOKEN = "abcdef.0123456789abcdef"


@pytest.fixture(autouse=True)
def _folders(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)


def quoted(content):
    files.write(paths.TRIAL_LOGS / "bootstrap.log", content)
    return [line.removeprefix("bootstrap.log: ") for line in logs.of_trial("")]


def test_a_long_log_gives_its_last_six_lines():
    assert quoted("".join(f"{number}\n\n" for number in range(20_000))) == list(map(str, range(19_994, 20_000)))


def test_a_repeated_line_does_not_push_out_the_cause():
    assert quoted("cause\n" + "exited\n" * 50) == ["cause", "exited"]


@pytest.mark.parametrize("before", ["--token=", "\x1b[1;31m", "\0", "x" * 285 + " "])
def test_no_part_of_a_tokens_secret_is_quoted(before):
    (line,) = quoted(f"{before}{TOKEN}\n")
    assert "abcdef.[sec" in line and "0123" not in line


def test_a_line_is_short_and_printable():
    assert quoted(b"\x1b[31mred\x1b[0m\tand\x07\r\n\0\0\0\n\xff\n" + b"x" * 999) == ["red and", "\ufffd", "x" * 300]


@pytest.mark.parametrize("suspect", ["", "etcd", "sshd", "Node"])
def test_logs_that_are_missing_or_unreadable_say_nothing(suspect):
    (paths.TRIAL_LOGS / "kubelet.log").mkdir(parents=True)
    assert logs.of_trial(suspect) == ()


@pytest.mark.parametrize(
    ("suspect", "services"), [("", []), ("sshd", ["sshd"]), ("Node", ["kubelet"]), ("etcd", ["kubelet"])]
)
def test_the_suspect_chooses_the_second_log(suspect, services):
    for name in ("boot", "sshd", "kubelet"):
        files.write(paths.TRIAL_LOGS / f"{name}.log", "said")
    assert logs.of_trial(suspect) == tuple(f"{name}.log: said" for name in ("boot", *services))


def test_a_pod_is_quoted_from_its_latest_run():
    for age, run in enumerate(["etcd-cp1_old/etcd/9", "etcd-cp1_new/etcd/0", "kube-apiserver-cp1_new/server/0"]):
        files.write(file := paths.POD_LOGS / f"kube-system_{run}.log", run)
        os.utime(file, (age, age))
    assert logs.of_trial("etcd") == ("etcd: etcd-cp1_new/etcd/0",)
