import json
import platform

from tools import __main__ as commands
from tools import places
from tools.programs import conda
from tools.testing import servers


def test_the_api_server_under_test_is_one_that_nodes_run():
    releases = json.loads((places.ROOT / "image/versions.json").read_text())["kubernetes"]
    shipped = {package["sha256"] for packages in releases.values() for package in packages}
    (pinned,) = json.loads(conda.PINS.read_text())["Linux-x86_64"]["kubernetes-server"].values()
    assert pinned in shipped


def test_only_the_targets_that_run_them_fetch_the_servers():
    assert servers.ensure not in commands.UP
    assert {needs for needs, steps in commands.NEEDS.items() if servers.ensure in steps} == {"test", "test-full"}


def test_a_processor_without_servers_is_still_set_up(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    servers.ensure()
    assert not servers.are_pinned()
