"""The API's port during a boot, with the real nft between two network namespaces."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("nft"), reason="needs root and nftables")
TWO_HOSTS = """
mount -t tmpfs tmpfs /run
ip netns add other
ip link add here type veth peer name there netns other
ip address add 10.213.0.1/24 dev here && ip link set here up && ip link set lo up
ip -n other address add 10.213.0.2/24 dev there && ip -n other link set there up
exec "$0" -
"""
ON_THE_NODE = """
import socket, sys, threading, types
from monok8s.cluster import apiserver
from monok8s.system import services
from monok8s.base.process import succeeds
from monok8s.base.retry import wait

listener = socket.create_server(("10.213.0.1", 6443))
CONNECT = (sys.executable, "-Sc", "import socket; socket.create_connection(('10.213.0.1', 6443), 5)")
def others_connect():
    return succeeds("ip", "netns", "exec", "other", *CONNECT)
def await_open():
    wait(lambda: None if others_connect() else "the port is closed", 30, interval=0.1, quiet=True)
"""


def on_the_node(script):
    command = ["unshare", "--net", "--mount", "sh", "-ec", TWO_HOSTS, sys.executable]
    result = subprocess.run(command, input=ON_THE_NODE + script, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_only_the_node_itself_reaches_an_api_server_that_is_not_ready():
    on_the_node("""
ready = threading.Event()
services.is_started = services.start = lambda name: False
apiserver.unready = lambda machine: None if ready.is_set() else "it is not ready"
apiserver.start_kubelet(types.SimpleNamespace(config=types.SimpleNamespace(is_control_plane=True)))
seen = (others_connect(), succeeds(*CONNECT))
ready.set()
assert seen == (False, True)
await_open()
""")


def test_the_port_opens_by_itself_after_a_boot_that_was_killed():
    on_the_node("apiserver.close_port(1); await_open()")
