"""Taking a cluster back where the kubernetes plugin refuses to create an object that exists."""

import shlex
import sys
from importlib.metadata import version

import pytest

from components.engine import DEVICES, HERE, Checkout, changes
from components.mocked import KEYS_TEXT
from tools import files

# The provider as monok8s made it before it had the setting.
EARLIER = """
import pulumi, pulumi_kubernetes
from monok8s_pulumi.resources import objects

class Earlier(pulumi_kubernetes.Provider):
    def __init__(self, name, kubeconfig, parent):
        options = pulumi.ResourceOptions(parent=parent)
        super().__init__(name, kubeconfig=kubeconfig, cluster_identifier="monok8s", opts=options)
        self.access = kubeconfig

objects._Provider = Earlier
"""


@pytest.fixture
def empty(tmp_path, api):
    api.release = None
    checkout = Checkout(tmp_path, api.server_port)
    checkout.configure(version="1.33.4", devices={"cp1": DEVICES["cp1"]})
    checkout.pulumi("config", "set", "--secret", "keys", KEYS_TEXT)
    return checkout


def up_as_earlier(checkout, ok):
    program = checkout.folder / "__main__.py"
    text = program.read_text()
    program.write_text(EARLIER + text)
    run = checkout.run("up", ok=ok)
    program.write_text(text)
    return run


def strict(checkout):
    command = shlex.join([sys.executable, "-P", str(HERE / "strict_plugin.py"), version("pulumi-kubernetes")])
    script = f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH":{shlex.quote(str(HERE.parent))} exec {command} "$@"\n'
    files.write(checkout.folder / "bin/kubernetes", script, 0o755)
    return checkout


def test_an_empty_state_adopts_every_object(empty):
    assert strict(empty).run("up").steps["rollout-upgrade"] == ["create"]


def test_without_the_setting_that_plugin_refuses(empty):
    assert "the object already exists" in up_as_earlier(strict(empty), ok=False).text


def test_a_stack_that_was_made_without_the_setting_previews_no_change(empty):
    up_as_earlier(empty, ok=True)
    assert changes(empty.run("preview")) == {}
