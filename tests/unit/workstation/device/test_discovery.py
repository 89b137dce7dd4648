import socket
import threading
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.install.discovery import answer_one
from monok8s.install.rules.discovery import Answer, fingerprint, probe, reply
from monok8s.model import names
from monok8s_pulumi.cli import devices
from monok8s_pulumi.device import discovery
from unit.workstation.fakes import KEYS


def answer(serial="MT-1", seed=""):
    return Answer(serial=serial, board="mono-gateway", address="127.0.0.5", system="installer", seed=seed)


@pytest.fixture
def installers(monkeypatch):
    """Three, on loopback, with this stack's seed, another's and none."""

    def serve(listener, own):
        with suppress(OSError):
            while True:
                answer_one(listener, lambda: own)

    seeds = (fingerprint(f"{KEYS.access.public}\nssh-ed25519 second"), fingerprint("ssh-ed25519 other"), "")
    listeners, port = [], 0
    for number, seed in enumerate(seeds, 1):
        listeners.append(listener := socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        listener.bind((f"127.0.{number}.5", port))
        port = listener.getsockname()[1]
        threading.Thread(target=serve, args=(listener, answer(f"MT-{number}", seed)), daemon=True).start()
    monkeypatch.setattr(names, "DISCOVERY_PORT", port)
    monkeypatch.setattr(discovery, "find", partial(discovery.find, seconds=0.6))
    yield
    for listener in listeners:
        listener.close()


class NoStack:
    def setting(self, _):
        raise Failure("no stack is selected")


def discover(stack, *networks):
    devices._discover(stack, SimpleNamespace(network=list(networks), stack=None))


def test_discover_lists_each_installer_once_and_whose_seed_it_has(installers, capsys):
    # As after `monok8s media`: the keys are in the configuration, and the state is still empty.
    discover(SimpleNamespace(setting={"keys": documents.encode(KEYS).decode()}.get), "127.0.0.0/22", "127.0.1.5")
    assert capsys.readouterr().out.splitlines() == [
        "SERIAL  BOARD         ADDRESS    SYSTEM     SEED",
        "MT-1    mono-gateway  127.0.1.5  installer  this stack's",
        "MT-2    mono-gateway  127.0.2.5  installer  another stack's",
        "MT-3    mono-gateway  127.0.3.5  installer  none",
    ]


def test_discover_needs_no_stack_and_asks_only_where_it_is_told(installers, capsys):
    discover(NoStack(), "127.0.1.0/24")
    _, row = capsys.readouterr().out.splitlines()
    assert row.split() == ["MT-1", "mono-gateway", "127.0.1.5", "installer", fingerprint(KEYS.access.public)]


@pytest.mark.parametrize(
    ("network", "message"),
    [("127.0.0.0/21", "too large"), ("lan", "not an IPv4 network"), ("127.0.9.0/30", "no installer answers")],
)
def test_discover_says_what_is_wrong(installers, network, message):
    with pytest.raises(Failure, match=message):
        discover(NoStack(), network)


def test_of_a_large_network_the_nearest_part_and_the_broadcast_address_are_asked():
    targets = discovery.around("127.5.9.3/16")
    assert (len(targets), targets[:2]) == (1023, ["127.5.255.255", "127.5.8.1"])


def test_only_a_probe_is_answered_and_never_with_more_than_it_holds():
    assert len(reply(probe(), answer("X" * 64, "f" * 16))) <= len(probe())
    later = probe().replace(b'"format":1', b'"format":2')
    for other in (probe().strip(), b"\xff" * 512, b"{}".ljust(512), later, reply(probe(), answer())):
        assert reply(other, answer()) is None
