"""The Mono Gateway's device trees, from the real build and with no kernel compiled."""

import json
import re
import shutil

import pytest

from monok8s.base.errors import Failure
from monok8s_pulumi.build import builder, docker, kernel, recipe
from monok8s_pulumi.build.debian import images
from monok8s_pulumi.workstation import boards, sources
from support.build import mono
from support.bundles import output

pytestmark = pytest.mark.full
FMAN = "/soc/fman@1a00000"
# What Linux 6.12 has no binding for. Its fan driver goes by the chip's name alone.
NO_BINDING = ("mono,gateway-dk", "microchip,emc2302")


def build(board, out, target="tree"):
    folder = boards.find(str(board))
    builder.ensure()
    kernel.ensure_inputs(folder)
    planned = recipe.kernel_of(folder)
    for packages in planned.packages:
        images.ensure(packages)
    arguments = [f"--build-arg={name}={value}" for name, value in planned.arguments.items()]
    options = (f"--target={target}", f"--output={out}", "--network=host", f"--file={sources.ROOT / planned.dockerfile}")
    docker.build(*options, *arguments, sources.ROOT)
    return next((out / "kernel").iterdir())


def own_board(folder, extends, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "board.json").write_text(json.dumps({"extends": extends, "name": "own", "kernel": settings}))
    return folder


class Tree:
    def __init__(self, file):
        self.file = file

    def get(self, node, name, kind="s"):
        return output("fdtget", f"-t{kind}", "--default=", self.file, node, name).decode().strip()

    def children(self, node):
        return output("fdtget", "--list", self.file, node).decode().split()

    def is_on(self, node):
        return self.get(node, "status") in ("", "okay")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return Tree(build("mono-gateway", tmp_path_factory.mktemp("tree")))


def test_each_port_of_the_boards_data_is_on_and_no_other(tree):
    macs = [name for name in tree.children(FMAN) if name.startswith("ethernet@") and tree.is_on(f"{FMAN}/{name}")]
    ports = boards.described("mono-gateway").hardware.ports
    assert {name.replace("ethernet@", "1a") for name in macs} == {port.address for port in ports}
    for number, port in enumerate(ports[:3]):
        wanted = tree.get(f"{FMAN}/mdio@fd000/ethernet-phy@{number}", "phandle", "x")
        assert tree.get(f"{FMAN}/ethernet@{port.address[2:]}", "phy-handle", "x") == wanted != ""


def test_it_has_the_other_parts_that_a_node_looks_after(tree):
    assert tree.get("/", "compatible") == "mono,gateway-dk fsl,ls1046a"
    parts = {
        "/soc/i2c@2180000/i2c-mux@70/i2c@3/fan-controller@2e": "microchip,emc2302",
        "/soc/i2c@21a0000/i2c-mux@70/i2c@2/rtc@53": "nxp,pcf2131",
        "/soc/i2c@21b0000/eeprom@50": "atmel,24c32",
        "/soc/watchdog@2ad0000": "fsl,imx21-wdt",
        "/soc/spi@1550000/flash@0": "jedec,spi-nor",
    }
    for node, compatible in parts.items():
        assert compatible in tree.get(node, "compatible").split()
        assert tree.is_on("/".join(node.split("/")[:3]))
    partitions = "/soc/spi@1550000/flash@0/partitions"
    (only,) = (f"{partitions}/{name}" for name in tree.children(partitions))
    assert (tree.get(only, "label"), tree.get(only, "reg", "x")) == ("uboot-env", "300000 100000")
    assert "cluster-thermal" in tree.children("/thermal-zones")


def findings(board, out):
    """Each with its indented details, by its first line. Numbers are left out, since those of the nodes differ."""
    said = re.findall(r"(?m)^\S*board\.dt[bs]:(.*)((?:\n\t.*)*)", build(board, out, "tree-check").read_text())
    return {re.sub(r"\b\d+\b", "", first): first + details for first, details in said}


def test_dtbs_check_finds_nothing_in_what_we_add_to_the_socs_files(tmp_path):
    def of(name, text):
        folder = own_board(tmp_path / name, "mono-gateway", deviceTree=["other.dts"])
        (folder / "other.dts").write_text(text)
        return findings(folder, tmp_path / f"{name}-out")

    reference = of("reference", '#include "fsl-ls1046a-rdb.dts"\n')

    def new(found):
        own = (whole for first, whole in found.items() if first not in reference)
        return [whole for whole in own if not any(name in whole for name in NO_BINDING)]

    assert new(findings("mono-gateway", tmp_path / "ours")) == []
    wrong = (boards.BUILT_IN / "mono-gateway/board.dts").read_text().replace('type = "sgmii"', 'type = "sgmi"')
    assert [one for one in new(of("wrong", wrong)) if "sgmi'" in one]


@pytest.fixture(scope="module")
def owners_tree(tmp_path_factory):
    folder = own_board(tmp_path_factory.mktemp("owner"), "mono-gateway", deviceTree=[mono.SDK_SOURCE.name])
    shutil.copy(mono.SDK_SOURCE, folder)
    return build(folder, folder / "out")


def changed(owners_tree, folder, *files):
    """Debian's source stands in for NXP's, of which a compiled tree needs nothing."""
    own_board(folder, "mono-gateway-sdk", source="debian", fragments=[], deviceTree=files)
    shutil.copy(owners_tree, folder / mono.TREE)
    shutil.copy(sources.ROOT / "vpp/board/vpp.dtsi", folder)
    return Tree(build(folder, folder / "out"))


def test_the_sdk_board_changes_its_owners_tree(owners_tree, tmp_path):
    before, tree = Tree(owners_tree), changed(owners_tree, tmp_path, "board.dtsi")
    zone = "/thermal-zones/cluster-thermal"
    assert tree.children(f"{zone}/cooling-maps") == ["map0"] != before.children(f"{zone}/cooling-maps")
    assert tree.get(f"{zone}/trips/too-hot", "temperature", "i") == "95000"
    for node, name in ((zone, "thermal-sensors"), (f"{zone}/cooling-maps/map0", "cooling-device")):
        assert tree.get(node, name, "x") == before.get(node, name, "x") != ""
    assert tree.get("/soc/i2c@21b0000/eeprom@50", "compatible") == "atmel,24c32"
    assert not tree.is_on("/soc/crypto@1700000/jr@30000")
    port = "/soc/fsl,dpaa/ethernet@8"
    assert tree.get(port, "compatible") == "fsl,dpa-ethernet"
    assert tree.get(port, "fsl,fman-mac", "x") == tree.get(f"{FMAN}/ethernet@f0000", "phandle", "x") != ""


def test_the_vpp_board_gives_its_ports_to_user_space(owners_tree, tmp_path):
    tree = changed(owners_tree, tmp_path, *boards.find(str(mono.vpp_board())).board.kernel.device_tree)
    pool = tree.get("/soc/buffer-pool@9", "phandle", "x")
    for port in ("/soc/fsl,dpaa/ethernet@8", "/soc/fsl,dpaa/ethernet@9"):
        assert tree.get(port, "compatible") == "fsl,dpa-ethernet-init"
        assert tree.get(port, "fsl,bman-buffer-pools", "x") == pool != ""
    assert tree.get("/soc/fsl,dpaa/ethernet@4", "compatible") == "fsl,dpa-ethernet"
    assert b"vsp-window" in owners_tree.read_bytes() and b"vsp-window" not in tree.file.read_bytes()


def test_a_change_to_a_node_that_the_owners_tree_lacks_names_it(tmp_path):
    (tmp_path / "bare.dtb").write_bytes(mono.compiled_tree(*mono.SDK_STRINGS))
    with pytest.raises(Failure, match=r"(?s)dtc failed on the board's device tree.*/thermal-zones"):
        changed(tmp_path / "bare.dtb", tmp_path, "board.dtsi")
