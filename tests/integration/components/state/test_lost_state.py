"""Taking a cluster back where the kubernetes plugin refuses to create an object that exists."""

import shlex
import sys
from importlib.metadata import version

import pytest

from integration.components.engine import DEVICES, HERE, Checkout
from integration.components.mocked import KEYS_TEXT
from tools import files


@pytest.fixture
def empty(tmp_path, api):
    api.release = None
    checkout = Checkout(tmp_path, api.server_port)
    checkout.configure(version="1.33.4", devices={"cp1": DEVICES["cp1"]})
    checkout.pulumi("config", "set", "--secret", "keys", KEYS_TEXT)
    return checkout


def strict(checkout):
    command = shlex.join([sys.executable, "-P", str(HERE / "strict_plugin.py"), version("pulumi-kubernetes")])
    script = f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH":{shlex.quote(str(HERE.parents[1]))} exec {command} "$@"\n'
    files.write(checkout.folder / "bin/kubernetes", script, 0o755)
    return checkout


def test_an_empty_state_adopts_every_object(empty):
    assert strict(empty).run("up").steps["rollout-upgrade"] == ["create"]
