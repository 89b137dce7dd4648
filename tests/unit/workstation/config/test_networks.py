import json

import pytest

from monok8s.addons.cilium import rules as cilium
from monok8s_pulumi.config import ConfigError, parse_config
from support.releases import VPP_BOARD


def stack(cluster=None, image=None, **device):
    device = {"role": "control-plane", "board": VPP_BOARD, "address": "192.168.1.20/24"} | device
    parts = {"devices": {"gw": device}, "cluster": cluster or {}, "image": image or {}}
    return parse_config({"version": "1.34.3"} | {key: json.dumps(value) for key, value in parts.items()})


def test_only_cilium_adds_its_images_to_the_users():
    image = {"preload": ["example.com/app:1", cilium.PINS[0].name(cilium.AGENT)]}
    assert stack({"cni": "Cilium"}, image, board="mono-gateway").image.preload == (
        "example.com/app:1",
        *cilium.PINS[0].names,
    )
    assert stack({"cni": "none"}, board="mono-gateway").image.preload == ()


def test_vpp_is_off_by_default():
    assert stack().devices["gw"].vpp.ports == ()
    assert stack(vpp={"ports": "eth3"}).devices["gw"].vpp.ports == ("eth3",)


@pytest.mark.parametrize(
    ("device", "path", "words"),
    [
        ({"vpp": {"ports": ["eth3", "eth1"]}}, "vpp.ports", "eth1 is the management port"),
        ({"vpp": {"ports": ["eth1"]}, "board": "mono-gateway"}, "vpp.ports", "eth1 is the management port"),
        ({"vpp": {"ports": ["eth3"]}, "interface": "eth3"}, "vpp.ports", "eth3 is the management port"),
        ({"interface": "eth4"}, "interface", "gives eth4 to VPP"),
        ({"vpp": {"ports": ["eth2"]}}, "vpp.ports", "choose from eth3, eth4"),
        ({"vpp": {"ports": ["eth3"]}, "board": "mono-gateway"}, "vpp.ports", "./vpp/board"),
        ({"vpp": {"ports": ["eth 3"]}}, "vpp.ports[0]", "not an interface's name"),
        ({"vpp": {"commands": ["a\nb"]}}, "vpp.commands[0]", "one line"),
        ({"vpp": {"image": "https://example.com/vpp"}}, "vpp.image", "not an image's name"),
        ({"vpp": True}, "vpp", "not a map"),
    ],
)
def test_a_mistake_about_vpp_is_named(device, path, words):
    with pytest.raises(ConfigError) as caught:
        stack(**device)
    (mistake,) = caught.value.mistakes
    assert mistake.path == f"devices.gw.{path}"
    assert words in str(mistake)
