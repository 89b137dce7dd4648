"""`image.source: upstream`, from a loopback mirror that serves what a build from packages made."""

import hashlib
import json

import pytest

from monok8s.model.versions import Version
from monok8s_pulumi.build import builder, bundles, docker
from monok8s_pulumi.build.fetch import upstream
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import boards
from support.build import mirror
from support.lab.cluster import assert_cluster_runs
from support.lab.workstation import lab

VERSION = "1.34.3"
pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(boards.workstation_architecture() != "amd64", reason="packages are for amd64"),
]


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "upstream", VERSION)


@pytest.fixture
def tree(tmp_path):
    root = Recipe.of(Version.parse(VERSION), ImageConfig(source="packages")).root("lab")
    build = root._replace(target="cluster-tree", tag=root.tag.replace("/root:", "/cluster-tree:"))
    bundles.ensure_image(build)
    container = docker.call("create", "--network=none", build.tag, "never-run")
    try:
        docker.call("cp", f"{container}:/additions", tmp_path / "tree")
    finally:
        docker.call("rm", container)
    return tmp_path / "tree"


def test_a_control_plane_comes_up_from_a_mirror_and_its_downloads_are_locked(workstation, tree):
    kubeadm = tree / "usr/local/bin/kubeadm"
    names = builder.run_program(kubeadm, "config", "images", "list", f"--kubernetes-version=v{VERSION}").split()
    names = upstream.with_pinned_etcd(names, Version.parse(VERSION))
    content = mirror.from_packages(VERSION, tree, names)
    # These are not the project's files, so they must not be cached as the real release.
    revision = "mirrored-" + hashlib.sha256(" ".join(sorted(content.files)).encode()).hexdigest()[:16]
    with mirror.serving(content) as url:
        workstation.configure(devices={"w1": None}, image={"source": "upstream", "mirror": url, "revision": revision})
        workstation.make("up")
        assert workstation.changes() == {}
    assert_cluster_runs(workstation, f"v{VERSION}", cp1="A")
    assert "etcdctl version: 3.6" in workstation.ssh("cp1", "etcdctl", "version")
    locked = json.loads(workstation.lock_file.read_text())["upstream"][f"v{VERSION}/amd64"]
    assert locked.keys() == {"kubeadm", "kubelet", "kubectl", *names}
    assert locked["kubeadm"] == mirror.digest(kubeadm.read_bytes())
