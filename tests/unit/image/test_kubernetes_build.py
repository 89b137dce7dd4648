import base64
import runpy

import pytest

from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.build import bundles, docker
from monok8s_pulumi.build.fetch import lockfile
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import sources
from tools import files

BUILD = runpy.run_path(str(sources.ROOT / "image/go/kubernetes/build.py"))


def test_each_library_comes_at_the_version_that_was_published_with_kubernetes():
    own = {
        "Go": "1.26.0",
        "GoDebug": [{"Key": "default", "Value": "go1.26"}],
        "Replace": [
            {"Old": {"Path": "k8s.io/api"}, "New": {"Path": "./staging/src/k8s.io/api"}},
            {"Old": {"Path": "example.com/a"}, "New": {"Path": "example.com/fork", "Version": "v2.0.1"}},
        ],
    }
    assert BUILD["go_mod"]("1.36.10", own).splitlines()[1:] == [
        "go 1.26.0",
        "require k8s.io/kubernetes v1.36.10",
        "godebug default=go1.26",
        "replace k8s.io/api => k8s.io/api v0.36.10",
        "replace example.com/a => example.com/fork v2.0.1",
    ]


def test_the_modules_that_kubernetes_does_not_pin_itself_are_locked():
    checksum = "h1:" + base64.b64encode(b"\xab" * 32).decode()
    inherited = f"example.com/a v1.0.0 {checksum}\n"
    ours = f"{inherited}k8s.io/api v0.36.8 {checksum}\nk8s.io/api v0.36.8/go.mod {checksum}\n"
    assert BUILD["checksums"](ours, inherited) == {"k8s.io/api@v0.36.8": "sha256:" + "ab" * 32}


def test_a_download_that_keeps_failing_is_tried_four_times_and_gives_gos_cause(tmp_path, monkeypatch):
    go = f"#!/bin/sh\necho >>{tmp_path}/calls\necho 'go: downloading a' >&2\necho 'go: 404 Not Found' >&2\nexit 1\n"
    files.write(tmp_path / "go", go, 0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(SystemExit, match=r"^error: .* 1\.36\.99; set `version` to .*\ngo: 404 Not Found$"):
        BUILD["resolve"]("1.36.99", tmp_path / "out")
    assert (tmp_path / "calls").read_text() == "\n" * 4


def test_a_module_that_differs_from_the_lock_file_stops_the_build(own_lock, monkeypatch):
    def lock(digit):
        served = f'{{"k8s.io/api@v0.36.8": "sha256:{digit * 64}"}}'
        monkeypatch.setattr(docker, "copy_out", lambda _, __, target: (target / "checksums.json").write_text(served))
        bundles.lock_modules(Recipe.of(Version(1, 36, 8), ImageConfig()), "lab")

    monkeypatch.setattr(bundles, "ensure_image", lambda _: None)
    lock("a")
    with pytest.raises(Failure, match=r"k8s\.io/api@v0\.36\.8 of v1\.36\.8/go is now sha256:b"):
        lock("b")
    assert lockfile.entry("v1.36.8/go") == {"k8s.io/api@v0.36.8": "sha256:" + "a" * 64}


def test_programs_that_are_one_file_are_installed_as_one(script, tmp_path):
    files.write(tmp_path / "in/kubernetes", "all", 0o755)
    files.write(tmp_path / "in/etcdctl", "own", 0o755)
    for name in ("kubeadm", "kubelet", "kube-proxy"):
        (tmp_path / "in" / name).symlink_to("kubernetes")
    script("cluster").install([tmp_path / "in" / name for name in ("kubeadm", "kubelet", "etcdctl")], tmp_path / "out")
    assert {path.name: (path.is_symlink(), path.read_text()) for path in (tmp_path / "out").iterdir()} == {
        "kubernetes": (False, "all"),
        "kubeadm": (True, "all"),
        "kubelet": (True, "all"),
        "etcdctl": (False, "own"),
    }
