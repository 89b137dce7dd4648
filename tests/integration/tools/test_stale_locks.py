import json
import os
import shutil
import subprocess

import psutil

from tools import files
from tools.pulumi_wrapper import remove_stale_locks


def test_only_locks_of_processes_gone_from_this_host_are_removed(tmp_path):
    program = tmp_path / "pulumi"
    program.symlink_to(shutil.which("sh"))
    with (
        subprocess.Popen([program, "-c", "read line"], stdin=subprocess.PIPE) as running,
        subprocess.Popen([program, "-c", ":"]) as zombie,
        subprocess.Popen([program, "-c", ":"]) as gone,
    ):
        gone.wait()
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
        here = os.uname().nodename
        holders = {
            "running": (running.pid, here),
            "elsewhere": (gone.pid, f"not-{here}"),
            "gone": (gone.pid, here),
            "zombie": (zombie.pid, here),
            "id-reused": (os.getpid(), here),
        }
        locks = tmp_path / ".pulumi/locks/organization/monok8s/dev"
        for name, (pid, hostname) in holders.items():
            files.write(locks / f"{name}.json", json.dumps({"pid": pid, "hostname": hostname}))
        files.write(locks / "unreadable.json", "{")
        remove_stale_locks(tmp_path)
    assert {lock.stem for lock in locks.iterdir()} == {"running", "elsewhere", "unreadable"}


def test_a_lock_stays_if_its_process_cannot_be_examined(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    lock = tmp_path / ".pulumi/locks/dev/live.json"
    files.write(lock, json.dumps({"pid": os.getpid(), "hostname": os.uname().nodename}))
    remove_stale_locks(tmp_path)
    assert lock.exists()
