"""Against a real sshd on loopback."""

import hashlib
import logging
import socket

import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure, Unreachable
from monok8s_pulumi.device.ssh import Connection, Host, Stranger
from support.sshd import serving
from tools import files
from unit.workstation.fakes import KEYS


@pytest.fixture
def device(tmp_path):
    with serving(tmp_path, KEYS.access.public) as port:
        yield Connection(KEYS, Host(name="cp1", address="127.0.0.1", port=port))


def test_arguments_arrive_word_for_word(device):
    assert device.run("printf", "%s|", "a b", "$HOME", "it's", "") == b"a b|$HOME|it's||"


def test_the_request_is_one_line_with_the_stream_behind_it(device):
    chunks = [bytes(range(256)) * 4096] * 4
    echoed = device.run("cat", request={"text": "a\nb"}, then=chunks)
    assert hashlib.sha256(echoed).digest() == hashlib.sha256(b'{"text":"a\\nb"}\n' + b"".join(chunks)).digest()


def test_progress_is_relayed_and_a_refusal_in_mid_stream_is_the_failure(device, caplog):
    caplog.set_level(logging.INFO)
    script = "echo looking >&2; echo 'ctl: the disk holds data' >&2; exit 1"
    with pytest.raises(Failure, match=r"^cp1: the disk holds data$") as failure:
        device.run("sh", "-c", script, then=[bytes(1 << 20)] * 16, relay=True)
    assert failure.type is Failure
    assert caplog.messages == ["cp1: looking"]


def test_another_device_of_the_stack_is_a_stranger(device, tmp_path):
    with pytest.raises(Stranger, match="host key that is not the one of this stack's w1"):
        device._replace(host=replace(device.host, name="w1"), or_installer=True).run("touch", f"{tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_the_installers_key_is_trusted_only_where_an_installer_is_expected(device, tmp_path):
    files.write(tmp_path / "host_key", KEYS.installer.private, 0o600)
    assert device._replace(or_installer=True).run("echo", "hello") == b"hello\n"
    with pytest.raises(Stranger, match="host key"):
        device.run("true")


def test_a_device_that_refuses_the_stacks_key_is_a_stranger(device, tmp_path):
    files.write(tmp_path / "authorized", KEYS.release.public)
    with pytest.raises(Stranger, match="does not accept this stack's SSH key"):
        device.run("true")


@pytest.mark.parametrize("command", [["true && exit 7"], ["sh", "-c", "true && exit 7"]])
def test_a_users_command_gives_its_exit_status(device, command):
    assert device.interactive(command) == 7


def test_a_closed_port_is_worth_another_try():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match=r"cp1 does not answer at 127\.0\.0\.1: Connection refused"):
            Connection(KEYS, Host(name="cp1", address="127.0.0.1", port=closed.getsockname()[1])).run("true")
