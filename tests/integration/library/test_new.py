import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from monok8s.base.errors import Failure
from monok8s_pulumi.cli.new import new
from monok8s_pulumi.config import parse_config
from monok8s_pulumi.workstation import cache
from support.build import packaging
from tools import files


def read(file):
    return yaml.safe_load(file.read_text())


@pytest.mark.parametrize(
    ("folder", "given", "name"), [("My Cluster_2", None, "my-cluster-2"), ("no", None, "no"), ("7", "Home", "Home")]
)
def test_it_writes_a_valid_stack_under_the_projects_name(tmp_path, folder, given, name):
    new(tmp_path / folder, given)
    assert read(tmp_path / folder / "Pulumi.yaml")["name"] == name
    keys = read(tmp_path / folder / "Pulumi.dev.yaml")["config"]
    config = parse_config({"version": keys[f"{name}:version"], "devices": json.dumps(keys[f"{name}:devices"])})
    assert list(config.devices) == ["cp1"]
    assert (tmp_path / folder / ".venv").resolve() == Path(sys.prefix).resolve()


@pytest.mark.parametrize(
    ("folder", "given"), [("kubernetes", None), ("7", None), ("集群", None), ("a", ""), ("a", 'b"\n'), ("a", "b" * 41)]
)
def test_a_name_that_cannot_work_is_refused(tmp_path, folder, given):
    with pytest.raises(Failure, match="--name"):
        new(tmp_path / folder, given)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["Pulumi.yaml", "Pulumi.yml", "Pulumi.dev.yaml", "__main__.py", ".gitignore", ".venv"])
@pytest.mark.parametrize("kind", ["file", "dangling link"])
def test_it_overwrites_nothing(tmp_path, name, kind):
    file = tmp_path / name
    file.write_text("mine") if kind == "file" else file.symlink_to("elsewhere")
    with pytest.raises(Failure, match=f"already has {name}. Nothing was written"):
        new(tmp_path, "home")
    assert list(tmp_path.iterdir()) == [file]
    assert file.is_symlink() or file.read_text() == "mine"


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(Failure, match="is a file"):
        new(tmp_path / "home", None)


def test_the_requirements_name_the_wheel_or_the_commit(installed, wheel, tmp_path):
    for source, venv in installed.items():
        packaging.call(venv / "bin/monok8s", "new", tmp_path / source)
    repository = installed["wheel"].parent / "repository"
    commit = packaging.call("git", "rev-parse", "HEAD", cwd=repository)
    assert (tmp_path / "wheel/requirements.txt").read_text() == f"monok8s @ {wheel.as_uri()}\n"
    assert (tmp_path / "git/requirements.txt").read_text() == f"monok8s @ git+{repository.as_uri()}@{commit}"


def test_each_project_has_its_own_kubeconfig_and_a_file_of_keys_has_one_for_all(tmp_path, monkeypatch):
    places = {cache.kubeconfig("dev")}, {cache.kubeconfig("keys-0123abcd")}
    assert places[0] == {cache.directory() / "kubeconfigs/dev.yaml"}
    for name in ("one", "two"):
        new(tmp_path / name, None)
        (tmp_path / name / "below").mkdir()
        for folder in (name, f"{name}/below"):
            monkeypatch.chdir(tmp_path / folder)
            places[0].add(cache.kubeconfig("dev"))
            places[1].add(cache.kubeconfig("keys-0123abcd"))
    assert [len(found) for found in places] == [3, 1]


class Shell:
    """In a new project, with a home of its own. Pulumi is real; nothing is fetched and no engine is asked."""

    def __init__(self, folder, venv):
        self.home, self.project = folder / "home", folder / "a project"
        self.cache = self.home / ".cache/monok8s"
        packaging.call(venv / "bin/monok8s", "new", self.project)
        files.write(self.cache / "plugins/download-failed", "")
        real_cache = Path(os.environ["MONOK8S_CACHE"])
        (self.cache / "tools").symlink_to(real_cache / "tools")
        files.link(self.home / "bin/pulumi", Path(shutil.which("pulumi")))
        for name in ("docker", "ssh", "ssh-keygen", "plugin"):
            files.write(self.home / "bin" / name, "#!/bin/sh\n", 0o755)
        self.env = {
            "HOME": str(self.home),
            "USER": "tester",
            "PATH": f"{self.home}/bin:{os.defpath}",
            "MONOK8S_ENGINE_NAME": "monok8s-engine-that-is-never-made",
            "MONOK8S_KUBERNETES_PLUGIN": str(self.home / "bin/plugin"),
        }

    def run(self, script, shell="sh"):
        result = subprocess.run([shell, "-ec", script], cwd=self.project, env=self.env, capture_output=True, text=True)
        assert "Traceback" not in result.stderr
        return result


@pytest.fixture
def shell(tmp_path, installed):
    return Shell(tmp_path, installed["wheel"])


@pytest.mark.parametrize(("name", "script"), [("sh", ". ./activate"), ("bash", 'cd /; . "$OLDPWD/activate"; cd - >&2')])
def test_activate_sets_the_project_up(shell, installed, name, script):
    ask = (
        'pulumi stack --show-name; command -v monok8s; echo "$KUBECONFIG"; ls "$PULUMI_HOME/plugins" | grep -c resource'
    )
    result = shell.run(f"{script}; {ask}", name)
    kubeconfig = shell.cache / "kubeconfigs/a-project/dev.yaml"
    assert result.stdout.splitlines() == ["dev", f"{installed['wheel']}/bin/monok8s", str(kubeconfig), "3"], (
        result.stderr
    )


def test_a_clone_is_told_to_install_and_then_linked_to_the_installation(shell, installed):
    (shell.project / ".venv").unlink()
    refused = shell.run(". ./activate")
    assert refused.returncode and "pip install -r requirements.txt" in refused.stderr
    shell.env["PATH"] += f":{installed['git']}/bin"
    assert shell.run(". ./activate").returncode == 0
    assert (shell.project / ".venv").resolve() == installed["git"]


def test_with_no_engine_it_says_so_and_still_gives_the_tools(shell):
    files.write(shell.home / "bin/docker", "#!/bin/sh\nexit 1\n", 0o755)
    shell.env["DOCKER_HOST"] = f"unix://{shell.home}/absent.sock"
    result = shell.run(". ./activate; pulumi stack --show-name")
    assert result.stdout == "dev\n"
    assert "No Docker engine answers" in result.stderr and "the set-up is not finished" in result.stderr
