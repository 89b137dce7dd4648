"""What released commits have stored, as tests/fixtures/record.py noted it."""

import json
import subprocess
from pathlib import Path

import pytest

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
COMMITS = sorted(file.parent.name for file in FIXTURES.glob("*/state.json"))
of_each_release = pytest.mark.parametrize("commit", COMMITS)


def recorded(commit, name):
    return json.loads((FIXTURES / commit / f"{name}.json").read_text())


def released_source(tree, folder):
    """Unpacks a commit, or `COMMIT:DIRECTORY`, into the folder."""
    archive = subprocess.run(["git", "archive", tree], cwd=FIXTURES.parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("this copy lacks the project's history")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "--extract"], cwd=folder, input=archive.stdout, check=True)
    return folder


def lost(old, new, path=""):
    """The paths in `old` whose values `new` lacks or has changed. It may have more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [found for key, value in old.items() for found in lost(value, new.get(key), f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [found for at, pair in enumerate(zip(old, new, strict=True)) for found in lost(*pair, f"{path}/{at}")]
    return [] if old == new else [path]
