"""Previews of stacks with real boards, which reach no board and build nothing."""

import json

import pytest
import yaml

from components.engine import Checkout
from monok8s_pulumi import sources

EXAMPLE = yaml.safe_load((sources.ROOT / "Pulumi.mono.example.yaml").read_text())["config"]
SETTINGS = {key.removeprefix("monok8s:"): value for key, value in EXAMPLE.items()}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, api):
    checkout = Checkout(tmp_path_factory.mktemp("boards"), api.server_port)
    for name in ("docker", "monok8s"):
        (checkout.folder / "bin" / name).write_text(f'#!/bin/sh\necho "{name}:$1" >>"{checkout.folder}/ran"\n')
    return checkout


def preview(checkout, board):
    devices = {name: device | {"board": board} for name, device in SETTINGS["devices"].items()} if board else None
    checkout.configure(**SETTINGS | ({"devices": devices} if devices else {}))
    run = checkout.run("preview")
    # The docker plugin asks whether there is an engine.
    assert set(run.ran) <= {"docker:version"}
    assert not [name for name in run.steps if "lab" in name]
    for device in SETTINGS["devices"]:
        assert [name for name in run.steps if device in name and "flash" in name]
    return run


def test_the_mono_example(checkout):
    run = preview(checkout, None)
    assert {f"release-mono-gateway-{part}" for part in ("kernel", "root", "uboot-tools")} <= run.steps.keys()


def test_a_board_from_a_folder_outside_the_project(checkout, tmp_path):
    settings = {"extends": "mono-gateway", "name": "mine", "kernel": {"fragments": ["system.config", "mine.config"]}}
    (tmp_path / "board.json").write_text(json.dumps(settings))
    (tmp_path / "mine.config").write_text("CONFIG_WIREGUARD=m\n")
    assert [name for name in preview(checkout, str(tmp_path)).steps if "mine" in name]
