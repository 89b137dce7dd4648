"""`docker system prune -a` between two runs, on the real Pulumi engine. Docker is a directory of names."""

import json
import shutil
import sys

import pytest

from integration.components.engine import DEVICES, Checkout, changes
from integration.components.mocked import KEYS_TEXT
from monok8s_pulumi.build import builder
from monok8s_pulumi.build.debian import pins
from monok8s_pulumi.build.fetch import downloads
from monok8s_pulumi.workstation import boards
from support.build import debian
from tools import files

# Like Docker's, its build fails if an image that an argument names is missing.
DOCKER = """\
import json, sys
from pathlib import Path

STORE, words = Path(__file__).with_name("images"), sys.argv[1:]
STORE.mkdir(exist_ok=True)
options = [word.removeprefix("--").partition("=")[::2] for word in words if word.startswith("--")]
image = lambda name: STORE / name.replace("/", "_")
if words[0] == "build":
    tag, target = dict(options)["tag"], dict(options).get("target")
    if target and Path(__file__).with_name("failing").read_text() == target:
        sys.exit("no space left on device")
    for value in (value.partition("=")[2] for name, value in options if name == "build-arg"):
        if value.startswith("monok8s.invalid/") and not image(value).exists():
            sys.exit(f"failed to resolve source metadata for {value}")
    image(tag).write_text(json.dumps(dict(value.split("=") for name, value in options if name == "label")))
elif words[0] == "import":
    image(words[-1]).write_text("{}")
elif words[:2] == ["image", "inspect"]:
    # The builder's base is there, or root would bootstrap one.
    if "/debian:" not in words[-1] and not image(words[-1]).exists():
        sys.exit("No such image")
    labels = json.loads(image(words[-1]).read_text()) if image(words[-1]).exists() else {}
    print(json.dumps([{"Architecture": "amd64", "Config": {"Labels": labels}}]))
"""

pytestmark = pytest.mark.skipif(boards.workstation_architecture() != "amd64", reason="packages are for amd64")


@pytest.fixture
def stack(tmp_path, api, monkeypatch):
    stack = Checkout(tmp_path, api.server_port)
    files.write(tmp_path / "bin/docker", f"#!{sys.executable} -S\n{DOCKER}", 0o755)
    canned = (tmp_path / "bin/monok8s").read_text().partition("\n")[2]
    real = f'{sys.executable} -c "from monok8s_pulumi.cli.main import main; main()" "$@"'
    (tmp_path / "bin/monok8s").write_text(f'#!/bin/sh\n[ "$2" != builder ] || exec {real}\n{canned}')
    stack.env["MONOK8S_CACHE"] = str(tmp_path / "cache")
    monkeypatch.setenv("MONOK8S_CACHE", stack.env["MONOK8S_CACHE"])
    for name in pins.packages("system/amd64", "linux", *pins.TOOLS):
        downloads.keep(debian.content(name, "1", "amd64"))
    stack.configure(version="1.33.4", devices={"cp1": DEVICES["cp1"] | {"board": "qemu"}})
    stack.pulumi("config", "set", "--secret", "keys", KEYS_TEXT)
    api.release = None
    return stack


def held(stack):
    return {file.name.partition("_")[2].partition(":")[0] for file in (stack.folder / "bin/images").glob("*")}


def test_a_build_that_is_due_gets_its_images_again_and_a_run_with_none_makes_none(stack):
    failing, images = stack.folder / "bin/failing", stack.folder / "bin/images"
    failing.write_text("root")
    first = stack.run("up", ok=False)
    assert first.outputs("release-builder")["stdout"] == builder.IMAGE
    assert "release-qemu-kernel" in first.state, json.dumps(first.steps)
    shutil.rmtree(images)
    failing.write_text("")

    second = stack.run("up")

    assert {name for name in changes(second) if name.startswith("release-")} == {
        "release-qemu-root",
        "release-qemu-bundle",
    }
    assert held(stack) == {"builder", "packages", "uboot-tools", "kernel-inputs", "kernel", "root"}
    shutil.rmtree(images)
    assert changes(stack.run("up")) == {}
    assert held(stack) == set()
