"""From a board's folder to what kernel/Dockerfile is given."""

import json

import pytest

from monok8s_pulumi.build import kernel
from monok8s_pulumi.workstation import boards
from support.build import mono

TIDY = '# Mine.\nCONFIG_A=y\n# CONFIG_B is not set\nCONFIG_C="Y # 1"\n'
SAVED = {
    "plain": TIDY.encode(),
    "crlf": TIDY.replace("\n", "\r\n").encode(),
    "bom": TIDY.encode("utf-8-sig"),
    "utf-16": TIDY.replace("\n", "\r\n").encode("utf-16"),
    "no-last-newline": TIDY.strip().encode(),
    "indented": "".join(f"\t{line}  \n" for line in TIDY.splitlines()).encode(),
    "spaced": TIDY.replace("=", " = ").encode(),
    "capital": TIDY.replace("A=y", "A=Y").encode(),
    "remark": TIDY.replace("A=y", "A=y  # why").encode(),
}


def board_with(folder, fragment):
    settings = {"extends": "qemu", "name": "mine", "kernel": {"fragments": ["system.config", "mine.config"]}}
    (folder / "board.json").write_text(json.dumps(settings))
    (folder / "mine.config").write_bytes(fragment)
    return boards.find(str(folder))


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_fragment_means_the_same_however_it_was_saved(content, tmp_path):
    assert kernel.inputs(board_with(tmp_path, content))["configure/fragments/11-mine.config"].decode() == TIDY


def test_a_changed_fragment_is_another_kernel_and_touches_only_its_own_stage(tmp_path):
    before, after = (board_with(tmp_path, content) for content in (b"CONFIG_A=y\n", b"CONFIG_A=m\n"))
    assert kernel.tag(before) != kernel.tag(after)
    changed = kernel.inputs(before).items() ^ kernel.inputs(after).items()
    assert {path for path, _ in changed} == {"configure/fragments/11-mine.config"}


def test_an_owners_tree_touches_only_its_own_stage(tmp_path):
    def with_tree(*more):
        (tmp_path / mono.TREE).write_bytes(mono.compiled_tree(*mono.SDK_STRINGS, *more))
        return boards.find("mono-gateway-sdk", tmp_path)

    before, after = with_tree(), with_tree("newer")
    assert kernel.tag(before) != kernel.tag(after)
    assert {path for path, _ in kernel.inputs(before).items() ^ kernel.inputs(after).items()} == {
        "device-tree/compiled.dtb"
    }


def test_a_board_of_ones_own_may_have_a_vendor_and_patches(tmp_path):
    vendor = {"git": "https://git.example/bsp.git", "commit": "1" * 40}
    own = {"vendor": vendor, "patches": ["vendor:a.patch", "b.patch"], "deviceTree": ["vendor:a.dts"]}
    (tmp_path / "board.json").write_text(json.dumps({"extends": "mono-gateway", "name": "mine", "kernel": own}))
    (tmp_path / "b.patch").write_text("patch\n")
    given = kernel.inputs(boards.find(str(tmp_path)))
    assert (json.loads(given["vendor.json"]), given["patch/files/b.patch"]) == (vendor, b"patch\n")
    assert json.loads(given["patch/patches.json"]) == own["patches"]
