"""The Mono Gateway's two kernels, and the move between them."""

import json
import re

import pytest

from monok8s.base import documents
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.release.rules.manifest import Manifest, SlotImage
from monok8s_pulumi.config import parse_config
from monok8s_pulumi.preview import kernel_families
from monok8s_pulumi.workstation import boards, sources
from support.build import mono
from unit.workstation.config.test_boards import device, release
from unit.workstation.config.test_parse import raw, refusal

PLAIN, SDK = "mono-gateway", "mono-gateway-sdk"
TREE = mono.compiled_tree(*mono.SDK_STRINGS)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / mono.TREE).write_bytes(TREE)
    return tmp_path


def test_no_recipe_names_a_repository_of_the_vendors_or_of_nxps_user_space():
    recipes = sources.files(sources.ROOT, (*sources.BUILD_DIRECTORIES, "vpp", "components", "tools"))
    forbidden = re.compile(rb"we-are-mono|nxp-qoriq/(?!linux\b)")
    assert [file for file in recipes if forbidden.search((sources.ROOT / file).read_bytes())] == []
    assert boards.described(PLAIN).kernel.source == "debian"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "there is no mono-gateway-dk.dtb; put it in"),
        (b"", "not a whole compiled device tree"),
        (b"/dts-v1/; / { };" * 9, "not a whole compiled device tree"),
        (TREE[:-1], "not a whole compiled device tree"),
        (
            mono.compiled_tree("fsl,ls1046a", "fsl,fman-memac"),
            "other drivers: nothing in it is compatible with fsl,dpa-",
        ),
    ],
    ids=["absent", "empty", "source", "cut-off", "mainline"],
)
@pytest.mark.parametrize("board", [SDK, sources.ROOT / "vpp/board"], ids=["sdk", "vpp"])
def test_a_tree_that_cannot_work_is_one_mistake(project, board, content, words):
    (project / mono.TREE).unlink()
    if content is not None:
        (project / mono.TREE).write_bytes(content)
    (mistake,) = refusal(raw({"devices.w1": device(board)})).mistakes
    assert mistake.path == "devices.w1.board"
    assert words in mistake.cause


def test_the_tree_is_taken_byte_for_byte_and_without_a_partitions_padding(project):
    tree = mono.compiled_tree(*mono.SDK_STRINGS, "a\r\nb")
    (project / mono.TREE).write_bytes(tree.ljust(1 << 20, b"\xff"))
    assert boards.find(SDK).files[mono.TREE] == tree
    assert parse_config(raw({"devices.w1": device(SDK)})).devices["w1"].board == SDK


def test_each_kernel_and_each_tree_is_another_release(project):
    ids = {release(PLAIN).id, release(SDK).id}
    assert release(SDK).folder(PLAIN).board == boards.described(SDK)
    (project / mono.TREE).write_bytes(mono.compiled_tree(*mono.SDK_STRINGS, "newer"))
    assert len({*ids, release(SDK).id}) == 3


@pytest.mark.parametrize("target", [PLAIN, SDK, "./patched"])
@pytest.mark.parametrize("running", [PLAIN, SDK])
def test_a_node_of_either_takes_the_bundle_of_the_other(project, running, target):
    (project / "patched").mkdir()
    (project / "patched/board.json").write_text(json.dumps({"extends": SDK, "uboot": {"console": "ttyS1"}}))
    board, image = boards.find(target).board, SlotImage(file="a", file_size=1, file_sha256="", size=1, sha256="")
    manifest = Manifest(id="v1.34.3+00000000", board=board.name, architecture="arm64", kernel=image, root=image)
    # This is the name that a node of 3631a2f insists on, and that its Node and its catalog go by.
    assert json.loads(documents.encode(manifest))["board"] == "mono-gateway"
    manifest.require(manifest.id, boards.described(running))


def test_one_stack_has_one_of_the_two(project):
    (mistake,) = refusal(raw({"devices.w1": device(PLAIN), "devices.w2": device(SDK, 11)})).mistakes
    assert "give both the same `board`; to move one device first, use upgrade.nodeSelector" in str(mistake)


def node(name, version, board=PLAIN):
    metadata = {"name": name, "labels": {names.BOARD_LABEL: board}}
    return Node.of({"metadata": metadata, "status": {"nodeInfo": {"kernelVersion": version}}})


@pytest.mark.parametrize(
    ("target", "said"),
    [
        (PLAIN, "changes on a, b: from NXP's Linux 6.18 to Debian's Linux 6.12. The Ethernet drivers change"),
        (SDK, "changes on c: from Debian's Linux 6.12 to NXP's Linux 6.18. The Ethernet drivers change"),
    ],
)
def test_only_the_nodes_whose_family_changes_are_named(project, target, said):
    nodes = [node("a", "6.18.20"), node("b", "6.18.20-dirty"), node("c", "6.12.107"), node("new", "")]
    nodes += [node("container", "7.0.1", "lab"), node("stranger", "7.0.1", "unknown")]
    (line,) = kernel_families.changes(nodes, lambda name: release(target).folder(name).board)
    assert said in line
