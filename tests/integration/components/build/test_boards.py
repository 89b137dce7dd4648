"""Previews of stacks with real boards, which reach no board and build nothing."""

import json

import pytest
import yaml

from integration.components.engine import Checkout, changes, reset
from integration.components.mocked import KEYS_TEXT
from monok8s_pulumi.workstation import sources
from support.build import mono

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


def test_a_stack_of_three_boards_builds_each_ones_release_once(checkout):
    boards = {"cp1": "lab", "w1": "uefi-amd64", "w2": "uefi-amd64", "w3": "mono-gateway", "w4": "mono-gateway"}
    devices = {
        name: {"role": "worker" if number else "control-plane", "board": board, "address": f"10.214.7.{number + 2}/24"}
        for number, (name, board) in enumerate(boards.items())
    }
    checkout.configure(**SETTINGS | {"devices": devices})
    steps = checkout.run("preview").steps
    roots = sorted(name for name in steps if name.startswith("release-") and name.endswith("-root"))
    assert roots == [f"release-{board}-root" for board in sorted(set(boards.values()))]
    assert all(list(steps[name]) == ["create"] for name in roots)
    assert {f"fleet-{name}-flash-1" for name in boards} <= steps.keys()


def test_a_board_from_a_folder_outside_the_project(checkout, tmp_path):
    settings = {"extends": "mono-gateway", "name": "mine", "kernel": {"fragments": ["system.config", "mine.config"]}}
    (tmp_path / "board.json").write_text(json.dumps(settings))
    (tmp_path / "mine.config").write_text("CONFIG_WIREGUARD=m\n")
    assert [name for name in preview(checkout, str(tmp_path)).steps if "mine" in name]


def test_a_flashed_mono_changes_its_kernel_by_an_upgrade_and_the_preview_says_so(tmp_path, api, request):
    request.addfinalizer(lambda: reset(api))
    stack = Checkout(tmp_path, api.server_port)
    (tmp_path / mono.TREE).write_bytes(mono.compiled_tree(*mono.SDK_STRINGS))
    devices = {name: device | {"board": "mono-gateway-sdk"} for name, device in SETTINGS["devices"].items()}
    stack.configure(**SETTINGS | {"devices": devices})
    stack.pulumi("config", "set", "--secret", "keys", KEYS_TEXT)
    api.release = json.loads(stack.run("up").outputs("rollout-follow")["stdout"])["release"]
    api.board, api.kernel = "mono-gateway", "6.18.20"
    assert "family" not in stack.run("preview").text

    stack.configure(**SETTINGS)
    run = stack.run("preview")
    assert "family changes on cp1, w1: from NXP's Linux 6.18 to Debian's Linux 6.12" in run.text
    changed = changes(run)
    assert {"release-mono-gateway-kernel", "rollout-upgrade"} <= changed.keys()
    assert {step for steps in changed.values() for step in steps} == {"update"}
    assert not [name for name in changed if "flash" in name]
