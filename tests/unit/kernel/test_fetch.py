import json
import subprocess
import sys

import pytest

from kernel import fetch
from support.build import git


@pytest.fixture
def repository():
    with git.served() as served:
        yield served


def run(source, folder):
    (folder / "source.json").write_text(json.dumps(source))
    command = [sys.executable, fetch.__file__, folder / "source.json", folder / "tree"]
    return subprocess.run(command, capture_output=True, text=True)


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()}


def test_the_tree_is_the_pinned_commits_with_no_history(repository, tmp_path):
    pinned = repository.commit({"Makefile": "old", "dts/board.dts": "tree"})
    repository.commit({"Makefile": "new", "later": ""})
    assert run(pinned, tmp_path).returncode == 0
    assert files_in(tmp_path / "tree") == {"Makefile": "old", "dts/board.dts": "tree"}


@pytest.mark.parametrize("wrong", ["commit", "git"])
def test_what_cannot_be_fetched_is_named(wrong, repository, tmp_path):
    source = repository.commit({"Makefile": ""})
    source[wrong] = {"commit": "1" * 40, "git": f"{repository.url}-gone"}[wrong]
    result = run(source, tmp_path)
    assert result.returncode == 1
    assert f"cannot fetch {source['commit']} from {source['git']}" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_board_with_no_vendor_gets_an_empty_folder(tmp_path):
    assert run(None, tmp_path).returncode == 0
    assert list((tmp_path / "tree").iterdir()) == []
