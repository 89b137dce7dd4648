"""The initramfs's scripts in the real BusyBox shell. What would reboot or write a disk only takes notes."""

import fcntl
import os
import pty
import re
import subprocess
import sys
import tty
from pathlib import Path

import pytest

from support.bundles import tool

INITRAMFS = Path(__file__).resolve().parents[4] / "initramfs"
TIOCGPTN = 0x80045430
# From Linux 6.19 on, the count of corrected blocks follows, or a dash.
STATUSES = {"V": False, "C": True, "V -": False, "C -": True, "V 0": False, "C 3": True}


def program(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def run(folder, script, *arguments):
    """Returns the notes."""
    (notes := folder / "notes").touch()
    env = {"PATH": f"{folder}:{os.environ['PATH']}"}
    subprocess.run(
        [tool("busybox"), "sh", "-c", script, "sh", *arguments], cwd=folder, env=env, timeout=60, check=False
    )
    return notes.read_text().split()


@pytest.mark.parametrize(("status", "damaged"), STATUSES.items())
def test_the_guard_marks_a_damaged_slot_bad(tmp_path, status, damaged):
    program(tmp_path / "dmsetup", f"echo 0 8 verity {status}")
    program(
        tmp_path / "busybox", 'case $1 in dd) echo dd >> notes ;; reboot) echo reboot >> notes; kill "$PPID" ;; esac'
    )
    (tmp_path / "booted").touch()
    script = re.sub(r"/usr/sbin/|/bin/(?=busybox)|/(?=booted)", "./", (INITRAMFS / "guard").read_text())
    assert run(tmp_path, script, "A") == (["dd", "reboot"] if damaged else [])


@pytest.mark.parametrize(("status", "damaged"), STATUSES.items())
def test_a_failed_step_marks_a_damaged_slot_bad(tmp_path, status, damaged):
    (fail,) = re.findall(r"(?ms)^fail\(\) \{$.*?^\}$", (INITRAMFS / "init").read_text())
    notes = "".join(f"{name}() {{ echo {name} >> notes; }}\n" for name in ("mark_bad", "reboot"))
    others = f"sync() {{ :; }}\nsleep() {{ :; }}\ndmsetup() {{ echo 0 8 verity {status}; }}\nboot_log=/dev/null\n"
    (tmp_path / "verity").touch()
    script = f"{notes}{others}{fail.replace('/verity', 'verity')}\nfail something"
    assert run(tmp_path, script) == ["mark_bad"] * damaged + ["reboot"]


@pytest.mark.parametrize("on_a_board", [True, False])
def test_a_trial_gets_the_watchdogs_device_before_its_driver_and_never_in_the_lab(tmp_path, on_a_board):
    (start,) = re.findall(r'(?ms)^if \[ -n "\$trial" \]; then$.*?^fi$', (INITRAMFS / "init").read_text())
    others = 'cp() { :; }\nsetsid() { :; }\nmknod() { echo "$@" >> notes; }\ntrial=1 watcher=watcher\n'
    if on_a_board:
        (tmp_path / "verity").touch()
    made = run(tmp_path, others + start.replace("/verity", "verity"))
    assert made[-4:] == ["watcher/dev/watchdog", "c", "10", "130"] * on_a_board


@pytest.fixture
def watchdog():
    """A terminal is a character device too. Gives its path, and a function for what it was fed."""
    ours, its = pty.openpty()
    tty.setraw(its)

    def fed():
        os.write(its, b"$")
        read = b""
        while not read.endswith(b"$"):
            read += os.read(ours, 100)
        return read[:-1]

    yield os.ttyname(its), fed
    os.close(ours)
    os.close(its)


def deadline(folder, seconds, events):
    """`events` has a command for the end of some of the seconds."""
    (folder / "dev").mkdir(exist_ok=True)
    cases = "".join(f"{second}) {command} ;; " for second, command in events.items())
    tick = f"echo >> ticks; case $(wc -l < ticks) in {cases} esac"
    program(folder / "busybox", f'case $1 in sleep) {tick} ;; reboot) echo reboot >> notes; kill "$PPID" ;; esac')
    return run(folder, (INITRAMFS / "deadline").read_text(), str(seconds))


@pytest.mark.parametrize("unopenable", [False, True], ids=["no-device", "no-driver"])
def test_a_watchdog_that_is_probed_late_is_fed_and_handed_back(tmp_path, watchdog, unopenable):
    path, fed = watchdog
    # A terminal that is still locked refuses to open, as a device with no driver does.
    with open("/dev/ptmx", "rb", buffering=0) as locked:  # noqa: PTH123
        number = fcntl.ioctl(locked, TIOCGPTN, bytes(4))
        if unopenable:
            (tmp_path / "dev").mkdir()
            (tmp_path / "dev/watchdog").symlink_to(f"/dev/pts/{int.from_bytes(number, sys.byteorder)}")
        assert deadline(tmp_path, 9, {2: f"ln -sf {path} dev/watchdog", 5: "touch passed"}) == []
    assert fed() == b"...V"


def test_at_the_deadline_it_reboots_and_keeps_the_watchdog(tmp_path, watchdog):
    path, fed = watchdog
    assert deadline(tmp_path, 3, {1: f"ln -s {path} dev/watchdog"}) == ["reboot"]
    assert fed() == b".."


def test_a_board_with_no_watchdog_has_its_deadline_too(tmp_path):
    assert deadline(tmp_path, 3, {}) == ["reboot"]
    assert list((tmp_path / "dev").iterdir()) == []
