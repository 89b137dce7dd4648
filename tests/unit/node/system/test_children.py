import subprocess
import sys

PROGRAM = """
import pathlib, subprocess, sys, time
from monok8s.system import children
children._RESTART_AFTER = 0
starts, own = pathlib.Path(sys.argv[1]), children.Children()
own.keep_running("sh", "-c", 'echo >> "$0"', str(starts))
while not starts.exists() or starts.stat().st_size < 3:
    own.tend()
    time.sleep(0.01)
print(subprocess.run(["sh", "-c", "exit 7"]).returncode)
"""


def test_a_child_that_ends_is_reaped_and_started_again_and_exit_codes_survive(tmp_path):
    # In a process of its own, since it reaps every child.
    result = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path / "starts"], capture_output=True, timeout=60)
    assert result.stdout == b"7\n"
