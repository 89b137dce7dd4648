"""A board from a folder outside the project."""

import json
import shutil

import pytest

from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig, parse_config
from monok8s_pulumi.workstation import boards
from unit.workstation.config.test_parse import raw, refusal

SETTINGS = {
    "extends": "mono-gateway",
    "name": "mine",
    "uboot": {"console": "ttyS1"},
    "kernel": {"fragments": ["system.config", "board.config", "mine.config"]},
}


@pytest.fixture
def folder(tmp_path):
    (mine := tmp_path / "my board").mkdir()
    (mine / "board.json").write_text(json.dumps(SETTINGS, indent=2))
    (mine / "mine.config").write_text("CONFIG_TUN=y\n")
    return mine


def device(board, number=10, **more):
    return {"role": "worker", "board": str(board), "address": f"10.0.0.{number}/24", **more}


def release(*folders):
    return Recipe.of(Version(1, 34, 3), ImageConfig(), list(map(str, folders)))


@pytest.mark.parametrize("name", boards.names())
def test_a_built_in_board_has_its_folders_name(name):
    assert boards.described(name).name == name.removesuffix("-sdk")


def test_a_folder_takes_the_rest_from_the_board_that_it_extends(folder):
    mine, base = boards.find(str(folder)), boards.find("mono-gateway")
    assert (mine.board.name, mine.board.architecture, mine.board.uboot.console) == ("mine", "arm64", "ttyS1")
    assert mine.board.uboot.fit_address == base.board.uboot.fit_address
    assert mine.files["mine.config"] == b"CONFIG_TUN=y\n"
    assert all(mine.files[name] == base.files[name] for name in ("system.config", "board.config"))
    assert parse_config(raw({"devices.w1": device(folder)})).devices["w1"].board == str(folder)


def test_its_place_and_the_spelling_of_its_path_do_not_count(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("HOME", str(folder.parent))
    shutil.copytree(folder, "copy")
    spellings = (folder, "./my board/", "~/my board", "./copy")
    assert {release(path).id for path in spellings} == {release(*spellings).id}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_the_same_board(folder, encoding):
    before = boards.find(str(folder))
    for file in folder.iterdir():
        file.write_text(file.read_text(), encoding, newline="\r\n")
    assert boards.find(str(folder)) == before


@pytest.mark.parametrize(("name", "old", "new"), [("board.json", "ttyS1", "ttyS2"), ("mine.config", "=y", "=n")])
def test_a_change_gives_another_id_and_stops_the_planned_build(folder, name, old, new):
    planned = release(folder)
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    assert release(folder).id != planned.id
    with pytest.raises(Failure, match="my board has changed"):
        planned.root("mine")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (SETTINGS | {"disc": "/dev/sda"}, "disc is not a known key"),
        (SETTINGS | {"uboot": {"consol": "x"}}, "uboot.consol is not a known key"),
        (SETTINGS | {"extends": "lab"}, "extends 'lab', which is none of"),
        (SETTINGS | {"extends": ["qemu"]}, "which is none of"),
        (SETTINGS | {"name": "qemu"}, "name of a built-in board"),
        (SETTINGS | {"name": "mono-gateway-sdk"}, "name of a built-in board"),
        (SETTINGS | {"name": "mono-gateway", "machine": "other"}, "name of a built-in board"),
        (SETTINGS | {"uboot": {"redundantEnvironment": True}}, "redundantOffset go together"),
        (SETTINGS | {"kernel": {"fragments": ["dpaa-sdk.config"]}}, "extend mono-gateway-sdk instead"),
        (SETTINGS | {"kernel": {"deviceTree": ["vendor:a.dts"]}}, "which no built-in board sets"),
        (SETTINGS | {"architecture": "riscv"}, "architecture"),
        (SETTINGS | {"uboot": None}, "needs `kernel` and `uboot`"),
        (SETTINGS | {"kernel": {"fragments": ["absent.config"]}}, "there is no file"),
        (SETTINGS | {"kernel": {"fragments": ["../x"]}}, "not a path inside"),
        ([], "not a JSON object"),
        ('{"name": "mine",}', "not JSON"),
        ("", "not JSON"),
        (None, "there is no file"),
    ],
)
def test_a_bad_folder_is_one_mistake(folder, settings, words):
    (folder / "board.json").unlink()
    if settings is not None:
        (folder / "board.json").write_text(settings if isinstance(settings, str) else json.dumps(settings))
    (mistake,) = refusal(raw({"devices.w1": device(folder)})).mistakes
    assert mistake.path == "devices.w1.board"
    assert words in mistake.cause


def test_two_boards_with_one_name_are_refused(folder):
    other = shutil.copytree(folder, folder.with_name("other"))
    (other / "mine.config").write_text("CONFIG_TUN=n\n")
    (mistake,) = refusal(raw({"devices.w1": device(folder), "devices.w2": device(other, 11)})).mistakes
    assert str(mistake).startswith("devices.w2.board: is named mine, as is the different board of devices.w1")
    with pytest.raises(Failure, match="both named mine"):
        release(folder, other)


def test_a_real_board_has_no_disk_but_its_own(folder):
    assert parse_config(raw({"devices.w1": device(folder, disk="/dev/mmcblk0")})).devices["w1"].disk == "/dev/mmcblk0"
    (mistake,) = refusal(raw({"devices.w1": device(folder, disk="/dev/sda")})).mistakes
    assert str(mistake).startswith("devices.w1.disk: this board's bootloader boots only /dev/mmcblk0")
