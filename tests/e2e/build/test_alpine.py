"""The flavor alpine's build and boot, on stand-ins: Debian in Alpine's shape, and a CRI-O that runs no pod."""

import gzip
import hashlib
import json

import pytest

from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.build import builder, bundles, docker
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import boards, sources
from support.build import alpine, mirror
from support.lab.workstation import lab

VERSION = Version(1, 33, 4)
pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(boards.workstation_architecture() != "amd64", reason="packages are for amd64"),
]


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    yield from lab(tmp_path_factory, "alpine", VERSION.bare)


def stage(recipe, target):
    root = recipe.root("lab")
    bundles.ensure_image(build := root._replace(target=target, tag=root.tag.replace("/root:", f"/{target}:")))
    return build.tag


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The stack's `image`."""
    system, tag = stage(Recipe.of(VERSION, ImageConfig()), "system"), "monok8s.invalid/not-alpine:latest"
    context = sources.ROOT / "tests/support/not-alpine"
    arguments = (f"--build-arg=SYSTEM={system}", f"--build-arg=BUILDER={builder.IMAGE}")
    docker.build(*arguments, f"--tag={tag}", "--network=host", context)
    archive = tmp_path_factory.mktemp("not-alpine") / "root.tar"
    container = docker.call("create", "--network=none", tag, "never-run")
    docker.call("export", f"--output={archive}", container)
    docker.call("rm", container)
    root = gzip.compress(archive.read_bytes(), 0, mtime=0)
    # These are not Alpine's files, so they must not be cached as the real release.
    revision = "stand-ins-" + hashlib.sha256(root + alpine.crio_bundle()).hexdigest()[:16]
    with mirror.serving(alpine.add_to(mirror.Content(), VERSION, "amd64", root)) as url:
        yield {"flavor": "alpine", "mirror": url, "revision": revision}


def test_kubernetes_runs_on_the_copied_loader_alone(tmp_path):
    usual = Recipe.of(VERSION, ImageConfig())
    (tmp_path / "Dockerfile").write_text(
        f"FROM scratch\nCOPY --from={stage(usual, 'glibc')} /out /\n"
        f"COPY --from={stage(usual, 'cluster')} /additions/usr/local/bin/kubelet /\n"
    )
    docker.build(f"--tag={(tag := 'monok8s.invalid/glibc-alone:latest')}", tmp_path)
    assert docker.call("run", "--rm", "--network=none", tag, "/kubelet", "--version") == f"Kubernetes {VERSION}"


def test_a_package_that_apk_lacks_is_named(image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = Recipe.of(VERSION, ImageConfig(**image, packages=("no-such-package",)))
    recipe.ensure_additions("lab")
    with pytest.raises(Failure, match=r"\Aimage\.packages: .*no-such-package \(no such package\)"):
        stage(recipe, "alpine-with-packages")


def test_a_device_boots_it_fills_crios_store_and_hands_kubeadm_its_socket(workstation, image):
    workstation.configure(devices={"w1": None}, image=image | {"packages": ["tmux"]})
    assert "/run/crio/crio.sock" in workstation.make("up", fails=True)

    def shell(line):
        return workstation.ssh("cp1", "sh", "-c", line)

    release = json.loads(shell("cat /usr/lib/monok8s/release.json"))
    stored = json.loads(shell("crictl images --output=json"))["images"]
    assert release["flavor"] == "alpine"
    assert {frozenset(one["repoTags"]) for one in stored} == {
        frozenset((one["name"], one["contentName"])) for one in release["images"].values()
    }
    assert f'pause_image = "{release["images"]["pause"]["name"]}"' in shell("cat /etc/crio/crio.conf")
    assert "started" in shell("rc-service crio status")
    assert "P:tmux" in shell("cat /usr/lib/monok8s/packages").split()
    assert "containerd" not in shell("ls /etc /etc/init.d").split()
    workstation.make("down")
    assert workstation.leftovers() == []
