"""The root's own scripts, in a real shell. Each program that they would run is stood in for."""

import re
import resource
import subprocess

import pytest

from monok8s.runtime.rules import shutdown
from monok8s_pulumi.workstation import sources

IMAGE = sources.ROOT / "image"
LIBRARY = IMAGE / "root/usr/lib/monok8s"
RUNTIMES = ("root/etc/init.d/containerd", "alpine/etc/init.d/crio")
# The kubelet gives it to Guaranteed and node-critical pods.
LOWEST_OF_PODS = -997


def source(service, tmp_path):
    """Returns the OOM score that its daemon asks for, and its limits of open files."""
    script = (
        (IMAGE / service)
        .read_text()
        .replace(". /usr/lib/monok8s/supervised.sh", (LIBRARY / "supervised.sh").read_text())
    )
    script = "ulimit -Sn 1024\n" + script.replace("/proc/self/oom_score_adj", str(tmp_path / "score"))
    limits = subprocess.check_output(["sh", "-c", script + "ulimit -Sn; ulimit -Hn"], text=True).split()
    return int((tmp_path / "score").read_text()), list(map(int, limits))


@pytest.mark.parametrize(
    "service", [*RUNTIMES, *(f"root/etc/init.d/{n}" for n in ("kubelet", "virtual-ip", "bootstrap"))]
)
def test_the_kernel_ends_any_pod_before_a_service_that_the_node_needs(service, tmp_path):
    assert -1000 < source(service, tmp_path)[0] < LOWEST_OF_PODS


def test_a_login_inherits_no_protection(tmp_path):
    assert source("root/etc/init.d/sshd", tmp_path)[0] == 0


@pytest.mark.parametrize("service", RUNTIMES)
def test_containers_inherit_as_many_open_files_as_can_be_had(service, tmp_path):
    soft, hard = source(service, tmp_path)[1]
    assert soft == hard >= min(1 << 20, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


@pytest.mark.parametrize("command", ["reboot", "poweroff"])
def test_a_shutdown_stops_pods_before_etcd_and_limits_every_wait(tmp_path, command):
    for folder in ("bin", "run/monok8s", "var"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("busybox", "ctl", "killall5", "mount", "mv", "openrc", "pidwait", "pkill", "sync", "timeout"):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n')
        (tmp_path / "bin" / name).chmod(0o755)
    for marker in ("clock-checked", "rebooting", "powering-off"):
        (tmp_path / "run/monok8s" / marker).touch()
    # No other program can be found, so nothing of this machine is stopped.
    for name in ("date", "mkdir", "rm", "touch"):
        (tmp_path / "bin" / name).symlink_to(f"/bin/{name}")
    for script in (IMAGE / "root/usr/sbin" / command, LIBRARY / "shutdown"):
        text = re.sub(r"(?m)^export PATH=.*", "", script.read_text()).replace("/usr/bin/", "")
        text = re.sub(r"(?=/(run|var)/)", str(tmp_path), text)
        assert not re.search(r"\bkill\b", text), "the shell's own kill has no stand-in, and would reach this machine"
        subprocess.run(["/bin/sh", "-c", text], env={"PATH": str(tmp_path / "bin")}, capture_output=True)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert (calls[0], calls[-1]) == (f"busybox {command} -n", f"busybox {command} -nf")
    assert int(re.fullmatch(r"timeout -s KILL (\d+) ctl stop-pods", calls[1])[1]) > shutdown.MAX_SECONDS
    assert 2 < calls.index("pkill -TERM -x etcd") < calls.index("killall5 -15") < calls.index("killall5 -9")
    assert {call.split()[0] for call in calls if re.search("sync|mount|openrc|pidwait", call)} == {"timeout"}
    assert sum(call.endswith("-nf") for call in calls) == 1
