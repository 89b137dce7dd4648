"""This checkout, with its uncommitted changes, in the forms that a user installs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.build.git import Repository

ROOT = Path(__file__).resolve().parents[3]
UV = Path(sys.prefix, "bin/uv")


def call(*command, **options):
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def wheel(folder, source=ROOT):
    call(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=source)
    (built,) = folder.glob("*.whl")
    return built


def copy(folder):
    litter = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "dist", "out", "tests")
    return shutil.copytree(ROOT, folder, symlinks=True, ignore=litter)


def git_url(folder):
    return "git+{git}@{commit}".format(**Repository(copy(folder), folder.as_uri()).commit({}))


def unactivated():
    """The environment of a shell that has never seen the checkout."""
    ours = json.loads(os.environ.get("MONOK8S_ACTIVATED") or "{}")
    added = {*ours.get("PATH", "").split(os.pathsep), str(Path(sys.prefix, "bin"))}
    dropped = (*ours, "MONOK8S_ACTIVATED", "PULUMI_", "KUBECONFIG", "PYTHONPATH", "VIRTUAL_ENV")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {"PATH": os.pathsep.join(folder for folder in os.get_exec_path() if folder not in added)}
