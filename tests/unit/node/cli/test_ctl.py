import os
import subprocess
import sys

import pytest

from monok8s.base import paths
from monok8s.cli.main import _MODULE_OF

pytestmark = pytest.mark.skipif(paths.RELEASE.exists() or paths.INSTALLER.exists(), reason="this is a monok8s device")


def error_of(*arguments):
    command = [sys.executable, "-c", "from monok8s.cli.main import main; main()", *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in ("DEBUG", "NODE_NAME")}
    result = subprocess.run(command, input="", capture_output=True, text=True, env=environment, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("installer flash", "ctl: this is not the installer"),
        ("agent", "ctl: the agent runs in a pod"),
        ("enrol", "ctl: the request on standard input cannot be read"),
    ],
)
def test_a_command_off_a_node_ends_in_one_line(arguments, message):
    assert error_of(*arguments.split()).startswith(message)


def test_init_off_a_node_says_where_to_run_it(tmp_path):
    (tmp_path / "cluster.env").write_text("MKS_HOSTNAME=a\n")
    assert error_of("init", "--env-file", tmp_path / "cluster.env").startswith("ctl: this is not a monok8s node")


@pytest.mark.parametrize("name", _MODULE_OF)
def test_a_command_that_loads_only_its_own_module_starts(name):
    command = [sys.executable, "-c", "from monok8s.cli.main import main; main()", name, "--help"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.startswith(f"usage: ctl {name}")
