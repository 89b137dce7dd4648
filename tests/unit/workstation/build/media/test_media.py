"""`monok8s media` and `monok8s release` on a real stack. The medium's build is stood in for."""

import argparse
import gzip
import io
import json
import stat
import sys
from pathlib import Path

import pytest
import yaml

from integration.plugins.harness import Project
from monok8s.base import documents, units
from monok8s.base.errors import Failure
from monok8s.boot.rules import layout
from monok8s.boot.uboot import scripts as uboot
from monok8s.model.versions import Version
from monok8s_pulumi.build.media import medium, recovery, stick
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.cli import media, release
from monok8s_pulumi.cli.commands import group
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.operations import seed
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import boards
from monok8s_pulumi.workstation.keys import StackKeys
from unit.workstation.fakes import KEYS

pytestmark = pytest.mark.slow
MONO = boards.find("mono-gateway").board


def parsed(line):
    parser = argparse.ArgumentParser()
    media.add_to(group(parser))
    return parser.parse_args(line.split())


def monok8s(line):
    arguments = parsed(line)
    arguments.action(arguments)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("media"))
    project.fresh = yaml.safe_load((project.folder / "Pulumi.test.yaml").read_text())
    return project


def configure(project, *listed):
    devices = {f"d{number}": {"board": board} for number, board in enumerate(listed)}
    settings = project.fresh | {"config": {"plugins:devices": devices}}
    (project.folder / "Pulumi.test.yaml").write_text(yaml.safe_dump(settings))


@pytest.fixture
def builds(project, monkeypatch, request):
    """Enters a new folder in a stack with no keys, and lists the board and the seed of each medium."""
    configure(project, "mono-gateway", "lab", "qemu")
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    (folder := project.folder / str(id(request.node))).mkdir()
    monkeypatch.chdir(folder)
    made = []

    def write(folder, carried, kind, out):
        made.append((folder.board.name, carried))
        if kind == "recovery":
            (out / recovery.TABLE).write_bytes(bytes(layout.TABLE_END))
            (out / recovery.BOOT).write_bytes(gzip.compress(bytes(units.MIB)) * 256)
        else:
            (out / {"usb": "installer.img", "tftp": "installer.itb"}[kind]).write_text(kind)

    monkeypatch.setattr(medium, "write", write)
    return made


def mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


def test_media_can_come_before_the_first_up_and_all_have_the_same_keys(project, builds, capsys):
    monok8s("media usb --output stick.img")
    monok8s("media tftp . --server 10.0.0.2 --prefix mono/ --address 10.0.0.9/24 --gateway 10.0.0.1")
    keys = documents.decode(project.pulumi("config", "get", "keys"), StackKeys, "keys")
    (board, first), (_, second) = builds
    assert board == "mono-gateway"
    assert first.authorized_key == second.authorized_key == keys.access.public
    assert (first.address, second.address, second.gateway) == ("", "10.0.0.9/24", "10.0.0.1")
    assert (Path("stick.img").read_text(), mode("stick.img")) == ("usb", 0o600)
    assert (Path("installer.itb").read_text(), mode("installer.itb")) == ("tftp", 0o644)
    printed = capsys.readouterr().out
    tftp = uboot.tftp_lines(MONO, server="10.0.0.2", address="10.0.0.9/24", path="mono/installer.itb")
    assert all(f"    {line}\n" in printed for line in [*uboot.usb_lines(MONO), *tftp])
    assert printed.count("holds the installer's host key") == 2
    secret = json.loads(documents.encode(keys))["hostSeed"]
    assert secret not in printed + (project.folder / "Pulumi.test.yaml").read_text()


def test_keys_in_the_state_are_used_and_not_made_again(project, builds, monkeypatch, capsys):
    monkeypatch.setattr(Stack, "results", lambda *_: [documents.encode(KEYS).decode()])
    monok8s("media recovery . --url http://10.0.0.2:8000/")
    assert builds[0][1].authorized_key == KEYS.access.public
    assert ":keys" not in (project.folder / "Pulumi.test.yaml").read_text()
    assert {mode(name) for name in (recovery.SCRIPT, recovery.TABLE, recovery.BOOT)} == {0o644}
    printed = capsys.readouterr().out
    assert all(
        line in printed for line in recovery.script_lines("http://10.0.0.2:8000", Path("install.sh").read_bytes())
    )


def test_a_boards_folder_is_found_from_the_projects(project, builds):
    (project.folder / "mine").mkdir()
    (project.folder / "mine/board.json").write_text('{"extends": "mono-gateway", "name": "mine"}')
    configure(project, "./mine")
    assert seed.board(Stack(None), None).board.name == "mine"
    configure(project, "./mine", "mono-gateway")
    with pytest.raises(Failure, match="has mine and mono-gateway; name one with --board"):
        seed.board(Stack(None), None)
    configure(project, "lab")
    with pytest.raises(Failure, match="has no board that starts from a medium"):
        seed.board(Stack(None), None)


MISTAKES = {
    "usb": "name either the stick",
    "usb stick --output file": "name either the stick",
    "usb missing": "there is no missing",
    "usb --output .": "not an ordinary file",
    "usb --output no/file": "there is no directory no",
    "usb --output file --address 10.0.0.9": "--address: 10.0.0.9 has no prefix length",
    "usb --output file --gateway 10.0.0.1": "--gateway",
    "usb --output file --address 10.0.0.9/24 --gateway 10.0.1.1": "--gateway",
    "tftp missing --server 10.0.0.2": "there is no directory missing",
    "tftp . --server nas": "--server",
    "tftp . --server=": "--server",
    "tftp . --server 10.0.0.2 --prefix a;b": "U-Boot cannot ask for",
    "recovery . --url nas": "--url",
    "usb --output file --board lab": "needs no medium",
    "usb --output file --board mono": "there is no board mono",
}


@pytest.mark.parametrize(("line", "words"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_told_before_anything_is_built_or_stored(line, words, project, builds):
    with pytest.raises(Failure, match=words):
        monok8s(f"media {line}" if "--board" in line else f"media {line} --board mono-gateway")
    assert not builds
    assert ":keys" not in (project.folder / "Pulumi.test.yaml").read_text()


@pytest.mark.parametrize(
    ("option", "terminal", "typed", "refusal"),
    [("--yes", False, "", ""), ("", True, "yes\n", ""), ("", True, "\n", "nothing was"), ("", False, "yes\n", "--yes")],
)
def test_a_stick_is_shown_and_written_only_once_confirmed(
    option, terminal, typed, refusal, builds, monkeypatch, capsys
):
    written = []
    monkeypatch.setattr(stick, "find", lambda path, _: stick.Stick(path, 0, "Acme Stick", 8 * units.GIB, "1"))
    monkeypatch.setattr(stick, "write", lambda image, _: written.append(image.read_text()))
    monkeypatch.setattr(seed, "ensure_keys", lambda _: KEYS)
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: terminal)
    line = f"media usb stick --board mono-gateway {option}"
    if refusal:
        with pytest.raises(Failure, match=refusal):
            monok8s(line)
    else:
        monok8s(line)
    assert "This erases stick (Acme Stick, 8.0 GiB)" in capsys.readouterr().out
    assert (len(builds), written) == ((0, []) if refusal else (1, ["usb"]))


def test_a_release_has_the_id_that_a_stack_would_give_it():
    recipe, board = release.recipe_of(parsed("release --kube-version= --source= --mirror="))
    assert (recipe, board) == (Recipe.of(Version(1, 36, 8), ImageConfig(), [board]), "mono-gateway")


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--kube-version=1.34", "KUBE_VERSION.*three parts"),
        ("--kube-version=1.20.1", "KUBE_VERSION.*not supported"),
        ("--board=mono", "BOARD.*mono-gateway"),
        ("--source=packages --kube-version=1.34.3", "SOURCE.*no Kubernetes 1.34.3 for arm64"),
        ("--mirror=ftp://a", "MIRROR.*not an http"),
    ],
)
def test_a_release_refuses_what_a_stack_would(option, words):
    with pytest.raises(Failure, match=words):
        release.recipe_of(parsed(f"release {option}"))
