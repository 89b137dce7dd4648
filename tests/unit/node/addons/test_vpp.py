"""The pod's first container, on a made-up sysfs and device tree."""

from xml.etree import ElementTree

import pytest

from monok8s.addons.vpp import node as host
from monok8s.addons.vpp import rules as vpp
from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s_pulumi.workstation import boards
from support.releases import VPP_BOARD, with_images

KERNELS = {"eth1": "1ae8000", "eth2": "1aea000", "eth0": "1ae2000"}
GIVEN = ("1af0000", "1af2000")


class Gateway:
    def __init__(self, folder):
        self.host, self.out = folder / "host", folder / "out"
        self.net, self.tree = self.host / "sys/class/net", self.host / "sys/firmware/devicetree/base"
        self.flash(VPP_BOARD)
        for name, address in KERNELS.items():
            files.write(self.net / name / "device_addr", address)
            self.mark(address, "fsl,dpa-ethernet")
        for address in GIVEN:
            self.mark(address, "fsl,dpa-ethernet-init")

    def flash(self, board):
        files.save(self.host / paths.RELEASE.relative_to("/"), with_images(board=board))

    def manage_through(self, interface):
        files.write(self.host / paths.CLUSTER_ENV.relative_to("/"), f"MKS_MGMT_IFACE={interface}\n")

    def mark(self, address, compatible, status="okay"):
        handle, node = bytes.fromhex(f"0{address}"), self.tree / f"soc/fsl,dpaa/ethernet@{address}"
        files.write(self.tree / f"soc/fman@1a00000/ethernet@{address[2:]}/phandle", handle)
        for name, value in {"fsl,fman-mac": handle, "compatible": f"{compatible}\0", "status": f"{status}\0"}.items():
            files.write(node / name, value)

    def prepare(self, *ports, commands=(), node_ip="127.0.0.1"):
        host.prepare(ports, commands, node_ip, self.host, self.out)
        return {file.name: file.read_text() for file in self.out.iterdir()}

    def refusal(self, *ports):
        with pytest.raises(Failure) as caught:
            self.prepare(*ports)
        assert not self.out.exists()
        return str(caught.value)


@pytest.fixture
def gateway(tmp_path):
    return Gateway(tmp_path)


@pytest.mark.parametrize(("ports", "macs"), [(["eth4", "eth3", "eth4"], ["9", "10"]), (["eth4"], ["10"])])
def test_fmc_gets_the_chosen_ports_each_with_a_queue_of_its_own(gateway, ports, macs):
    written = gateway.prepare(*ports, commands=[" show version "])
    listed = ElementTree.fromstring(written["ports.xml"]).findall("config/engine/port")
    assert [port.get("number") for port in listed] == macs
    policy = ElementTree.fromstring(written["policy.xml"])
    references = [policy.find(f"policy[@name='{port.get('policy')}']//distributionref") for port in listed]
    queues = {policy.find(f"distribution[@name='{found.get('name')}']/queue").get("base") for found in references}
    assert len(queues) == len(macs)
    assert {"main-core 2", "corelist-workers 3", "no-pci"} <= set(map(str.strip, written["startup.conf"].splitlines()))
    assert written["commands"] == "show version\n"


def test_the_management_port_is_refused_by_its_name(gateway):
    assert "eth1 is the management port" in gateway.refusal("eth3", "eth1")
    gateway.manage_through("eth3")
    assert "eth3 is the management port" in gateway.refusal("eth3")
    assert "cannot be the management port" in gateway.refusal("eth4")


def test_the_port_under_whatever_holds_the_nodes_address_is_refused(gateway):
    (gateway.net / "lo/lower_eth4").mkdir(parents=True)
    assert "eth4 is the management port" in gateway.refusal("eth4")


def test_a_renamed_management_port_is_known_by_its_controller(gateway):
    files.write(gateway.net / "uplink/device_addr", GIVEN[0])
    gateway.manage_through("uplink")
    assert "the controller of uplink" in gateway.refusal("eth4")


def test_a_device_tree_that_lets_dpdk_open_a_port_of_the_kernels_is_refused(gateway):
    files.write(gateway.tree / "cpus/fman0-extended-args/fman0_rx4-extended-args/vsp-window", b"\0")
    assert "fman0_rx4-extended-args/vsp-window" in gateway.refusal("eth3")


@pytest.mark.parametrize("marks", [("fsl,dpa-ethernet",), ("fsl,dpa-ethernet-init", "disabled")])
def test_a_port_that_the_device_tree_keeps_is_refused(gateway, marks):
    gateway.mark(GIVEN[0], *marks)
    assert "does not give eth3" in gateway.refusal("eth3")


def test_the_plain_board_is_refused_with_the_one_to_use(gateway):
    gateway.flash("mono-gateway")
    assert "./vpp/board" in gateway.refusal("eth3")


def test_the_kubelet_expands_nothing_in_a_command():
    settings = boards.find(VPP_BOARD).board.hardware.vpp
    pod = vpp.daemon_set("w1", settings, ["eth3"], ["echo $(NODE_IP)"], manager="test")["spec"]["template"]["spec"]
    assert pod["initContainers"][0]["args"] == ["vpp", "--port=eth3", "--command=echo $$(NODE_IP)"]


def test_the_vpp_board_is_the_mono_gateway_with_what_it_sets_aside():
    plain, own = boards.described("mono-gateway-sdk"), boards.find(VPP_BOARD).board
    aside = own.hardware.vpp
    assert own.kernel.fragments == (*plain.kernel.fragments, "vpp.config")
    assert own.kernel.device_tree == (*plain.kernel.device_tree, "vpp.dtsi")
    assert own.uboot.bootargs.startswith(plain.uboot.bootargs)
    cores = f"isolcpus={aside.cores[0]}-{aside.cores[-1]}"
    assert {f"hugepages={aside.hugepages}", cores} <= set(own.uboot.bootargs.split())
    both = (*own.hardware.ports, *aside.ports)
    assert [(port.name, port.address) for port in both] == [(port.name, port.address) for port in plain.hardware.ports]
