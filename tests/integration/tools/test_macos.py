"""What can be shown on Linux of a Mac as the workstation."""

import os
import subprocess
import sys

import pytest

from tools import places, virtualenv

pytestmark = pytest.mark.full
# They run Go's Linux build, or a node's code in place of the node.
NEED_LINUX = ("test_each_pin_is_compared", "test_with_no_quorum_the_survivor", "test_neither_a_stored_snapshot")


@pytest.mark.parametrize("system", ["aarch64-apple-darwin", "x86_64-apple-darwin"])
@pytest.mark.parametrize("python", ["3.11", "{}.{}".format(*virtualenv.NEWEST_PYTHON)])
def test_every_package_of_the_lock_has_a_wheel(tmp_path, system, python):
    target = (f"--python-platform={system}", f"--python-version={python}", f"--target={tmp_path}")
    install = ["uv", "pip", "install", "--dry-run", "--only-binary=:all:", "--require-hashes", *target]
    subprocess.run([*install, "-r", virtualenv.LOCK], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a mount namespace")
def test_the_workstations_tests_pass_without_proc_and_memfd(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\ndel os.memfd_create\n")
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
    chosen = ("-m", "not slow and not full", "-k", f"not ({' or '.join(NEED_LINUX)})", "tests/unit/workstation")
    tests = [sys.executable, "-m", "pytest", "-q", "-n0", f"--basetemp={tmp_path / 'tests'}", *chosen]
    subprocess.run([*hidden, *tests], cwd=places.ROOT, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
