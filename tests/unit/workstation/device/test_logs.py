"""`monok8s logs --keys`, with this machine's shell in place of the device's."""

import os
import signal
import subprocess

import pytest

from integration.api.waiting import until
from monok8s.base import files, paths
from monok8s.system import logrotation
from monok8s_pulumi.device.ssh import Connection
from support import devices


def write_run(pod, container, run, text, age):
    files.write(file := paths.POD_LOGS / pod / container / f"{run}.log", text)
    os.utime(file, (10_000 - age, 10_000 - age))


@pytest.fixture
def logs(stackless_run, monkeypatch, tmp_path, capsys):
    devices.move_node(monkeypatch, tmp_path / "it's a $node")
    (tmp_path / "cp1.env").write_text("MKS_HOSTNAME=cp1\nMKS_MGMT_ADDRESS=127.0.0.2/8\n")
    for name, text in {
        "bootstrap": "".join(f"{number}\n" for number in range(150)),
        "kubelet.1": "one\ntw",
        "kubelet": "o\nthree\n",
        "sshd.1": "a\nb\nc\n",
        "sshd": "d\n",
        "previous/kubelet": "before\n",
        "trial/boot": "no init\n",
    }.items():
        files.write(paths.LOGS / f"{name}.log", text)
    files.write(paths.RUN / "fan.log", "regulated\n")
    write_run("kube-system_etcd-cp1_old", "etcd", 7, "oldest\n", age=9)
    write_run("kube-system_etcd-cp1_new", "etcd", 9, "crashed\n", age=1)
    write_run("kube-system_etcd-cp1_new", "etcd", 10, "serving\n", age=1)
    write_run("a_web-1_x", "web", 0, "of a\n", age=1)
    write_run("b_web-2_y", "web", 0, "of b\n", age=1)
    output, started = tmp_path / "output", []

    def interactive(_, command):
        with output.open("w") as stream:
            started.append(subprocess.Popen(["sh", "-c", *command], stdout=stream, start_new_session=True))
        return 0 if " -F " in command[0] else started[-1].wait()

    def run(line):
        ending = stackless_run(f"logs --keys keys.json --env-file cp1.env {line}")
        return output.read_text() if ending == 0 else f"{ending}{capsys.readouterr().err}"

    monkeypatch.setattr(Connection, "run", devices.run)
    monkeypatch.setattr(Connection, "interactive", interactive)
    run.so_far = output.read_text
    yield run
    for process in (process for process in started if process.poll() is None):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("cp1", "".join(f"{number}\n" for number in range(50, 150))),
        ("cp1 Kubelet.log --lines ALL", "one\ntwo\nthree\n"),
        ("cp1 kubelet -n 2", "two\nthree\n"),
        ("cp1 kubelet -n 0", ""),
        ("cp1 kubelet --previous", "before\n"),
        ("cp1 boot --trial", "no init\n"),
        ("cp1 fan", "regulated\n"),
        ("cp1 etcd", "serving\n"),
        ("cp1 etcd-cp1 -p", "crashed\n"),
        ("cp1 web-2/web", "of b\n"),
        ("cp1 -n 1 kubelet", "three\n"),
    ],
)
def test_it_prints(logs, line, printed):
    assert logs(line) == printed


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cp9", "there is no device cp9; name cp1"),
        ("cp1 $(reboot)", "has no log $(reboot); name one of bootstrap, etcd, fan, kernel, kubelet, sshd, web"),
        ("cp1 etcd --trial", "has no log etcd of a failed trial; name one of boot"),
        ("cp1 web", "name one of web-1/web, web-2/web"),
        ("cp1 web-1 --previous", "no earlier run"),
        ("cp1 kernel --previous", "in memory alone"),
        ("cp1 -n -1", "give a whole number"),
        ("cp1 --follow --previous", "not allowed with"),
    ],
)
def test_it_refuses(logs, line, words):
    assert words in logs(line)


def test_a_service_is_followed_across_a_rotation(logs, monkeypatch):
    logs("cp1 sshd --follow -n 3")
    until(lambda: logs.so_far() == "b\nc\nd\n")
    with (paths.LOGS / "sshd.log").open("a", buffering=1) as log:
        log.write("a long line\n")
        until(lambda: logs.so_far().endswith("a long line\n"))
        monkeypatch.setattr(logrotation, "LIMIT", 5)
        logrotation.rotate()
        log.write("e\n")
    until(lambda: logs.so_far() == "b\nc\nd\na long line\ne\n")


def test_a_container_is_followed_into_a_new_pod(logs):
    logs("cp1 etcd --follow")
    until(lambda: logs.so_far() == "serving\n")
    write_run("kube-system_etcd-cp1_newer", "etcd", 0, "again\n", age=0)
    until(lambda: logs.so_far() == "serving\nagain\n")
