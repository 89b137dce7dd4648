import os
from pathlib import Path

import pytest

from monok8s.base.process import CommandFailure
from monok8s.model.versions import Version
from monok8s_pulumi.build import aptproxy, docker, export
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.cli import main
from monok8s_pulumi.config import ImageConfig

WORK = Path("build.env.work")


@pytest.fixture
def built(monkeypatch):
    made = []
    monkeypatch.setattr(export, "write", lambda recipe, board, _: made.append((recipe, board)) or [])
    return made


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_layers_give_the_release_that_a_stack_would(stackless_run, built, encoding):
    lines = ["export BOARD = lab", "kube_version='v1.32.3' # old", "BUILD_TAG=work", "APT_PROXY=proxy.lan:3142"]
    WORK.write_bytes("\r\n".join(lines).encode(encoding))
    assert stackless_run("make release", BUILD_TAG="a $b #c", IMAGE_REPOSITORY="registry.lan/team") == 0
    image = ImageConfig(revision="a $b #c", apt_proxy="proxy.lan:3142", repository="registry.lan/team")
    assert built == [(Recipe.of(Version.parse("1.32.3"), image, ["lab"]), "lab")]
    assert aptproxy.variables() == {"http_proxy": "http://proxy.lan:3142"}


def test_an_option_wins_and_an_empty_variable_takes_a_setting_back(stackless_run, built):
    WORK.write_text("BOARD=lab\nKUBE_VERSION=1.32.3\nBUILD_TAG=work\n")
    stackless_run("release --kube-version=1.33.4")
    stackless_run("make release", BUILD_TAG="")
    stackless_run("make release", REVISION="older name")
    found = [(recipe.release.version.bare, recipe.image.revision) for recipe, _ in built]
    assert found == [("1.33.4", "work"), ("1.32.3", ""), ("1.32.3", "older name")]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("TAG=dev", "TAG names only the image of `make build-agent`"),
        ("ALPINE_HOSTNAME=board", "set MKS_HOSTNAME"),
        ("UBOOT_VERSION=v2026.01", "built from Debian's source"),
        ("DEVICE_TREE_TARGET=mono-gateway-dk-sdk", "`kernel.deviceTree` of BOARD"),
        ("KUBE_VERSON=1.33.4", "did you mean KUBE_VERSION?"),
        ("LINUX_TREE=lf", "LINUX_TREE is not a key"),
        ("MKS_HOSTNAME=a", "put it in configs/cluster.env.work"),
    ],
)
def test_a_key_that_goes_into_no_release_is_answered(stackless_run, built, caplog, line, words):
    WORK.write_text(line)
    assert stackless_run("make release") == 0
    assert words in caplog.text and "build.env.work: " in caplog.text


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"DEVICE_TREE_TARGET": "fsl-ls1046a-rdb"}, "has mono-gateway-dk or mono-gateway-dk-sdk"),
        ({"APT_PROXY": "not a proxy"}, "(APT_PROXY): "),
        ({"IMAGE_REPOSITORY": "a b"}, "IMAGE_REPOSITORY: "),
    ],
)
def test_a_setting_that_cannot_be_built_is_refused(stackless_run, built, variables, words):
    assert words in stackless_run("make release", **variables)
    assert built == []


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("build-agent", {"repository": "registry.lan/team", "tag": "v7", "apt_proxy": "proxy.lan:3142"}),
        ("push-agent", {"repository": "registry.lan/team", "tag": "v7"}),
    ],
)
def test_a_part_is_built_by_a_command_that_takes_the_settings(stackless_run, monkeypatch, target, expected):
    parsed = []

    def become(_, command):
        parsed.append(vars(main._parser().parse_args(command[1:])))

    monkeypatch.setattr(os, "execv", become)
    WORK.write_text("IMAGE_REPOSITORY=registry.lan/team\nAPT_PROXY=proxy.lan:3142\n")
    assert stackless_run(f"make {target}", TAG="v7") == 0
    assert expected.items() <= parsed[0].items()


def test_a_misspelt_key_is_named_for_a_part_too(stackless_run, monkeypatch, caplog):
    monkeypatch.setattr(os, "execv", lambda *_: None)
    WORK.write_text("IMAGE_REPOSITRY=registry.lan/team\n")
    stackless_run("make build-agent")
    assert "did you mean IMAGE_REPOSITORY?" in caplog.text


def test_a_push_needs_a_repository(stackless_run):
    assert "IMAGE_REPOSITORY is not set" in stackless_run("make push-agent")


def test_dockerclean_removes_our_unused_images_alone(stackless_run, monkeypatch, capsys):
    images = {"monok8s.invalid/root:a", "monok8s/root:a", "monok8s/lab:used", "debian:trixie", "someone/monok8s/root:a"}

    def call(action, argument):
        if action == "images":
            return "\n".join(images)
        if argument.endswith(":used"):
            raise CommandFailure.__new__(CommandFailure)
        return images.remove(argument)

    monkeypatch.setattr(docker, "call", call)
    assert stackless_run("make dockerclean") == 0
    assert images == {"monok8s/lab:used", "debian:trixie", "someone/monok8s/root:a"}
    assert "A container uses monok8s/lab:used" in capsys.readouterr().out


def test_pkgclean_leaves_the_tools_and_kubeconfigs(stackless_run):
    for name in ("downloads/sha256", "releases/a", "tools", "kubeconfigs"):
        Path("cache", name).mkdir(parents=True)
    assert stackless_run("make pkgclean") == 0
    assert sorted(path.name for path in Path("cache").iterdir()) == ["kubeconfigs", "tools"]
