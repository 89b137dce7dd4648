"""A change of the SSH keys, against a real sshd on loopback. A script stands in for `ctl`."""

import itertools
import re
import sys

import pytest

from monok8s_pulumi.device import sshkeys
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Host, Stranger
from support.sshd import serving
from tools import files
from unit.workstation.fakes import KEYS

NEWEST = KEYS.rotated().rotated().rotated()
SETS = [NEWEST, *NEWEST.former]
CTL = """
import json, os, pathlib, sys

os.chdir(os.environ["HOME"])
command, authorized = os.environ["SSH_ORIGINAL_COMMAND"], pathlib.Path("authorized")
forced, lines = authorized.read_text().partition("ssh-ed25519")[0], authorized.read_text()
if command == "ctl keys allow" and not os.path.exists("read-only"):
    authorized.write_text(f"{lines}{forced}{json.load(sys.stdin)}\\n")
if command == "ctl keys switch":
    new = json.load(sys.stdin)
    authorized.write_text(f"{forced}{new['authorizedKey']}\\n")
    pathlib.Path("host_key").write_text(new["hostKey"])
print('{"format": 1}')
"""


def holding(tmp_path, host, access):
    files.write(tmp_path / "ctl.py", CTL)
    files.write(tmp_path / "host_key", host.private, 0o600)
    files.write(tmp_path / "authorized", f'command="{sys.executable} {tmp_path}/ctl.py" {access.public}\n')


@pytest.fixture
def node(tmp_path):
    with serving(tmp_path, "") as port:
        yield NodeClient(NEWEST, Host(name="cp1", address="127.0.0.1", port=port))


@pytest.mark.parametrize(("host", "access"), list(itertools.product((0, 1, 3), repeat=2)))
def test_any_earlier_keys_are_replaced_and_no_login_fails(node, tmp_path, host, access):
    """From OpenSSH 9.8 on, a few failed logins shut the workstation out, in the middle of the change."""
    holding(tmp_path, SETS[host].host("cp1"), SETS[access].access)
    sshkeys.replace_on(node)
    node.status()
    assert (tmp_path / "authorized").read_text().endswith(f'" {NEWEST.access.public}\n')
    assert not re.search(r"(Connection (closed|reset)|Disconnect).*\[preauth]", (tmp_path / "log").read_text())


def test_the_old_key_stays_unless_the_new_one_has_logged_in(node, tmp_path):
    holding(tmp_path, KEYS.host("cp1"), KEYS.access)
    (tmp_path / "read-only").touch()
    with pytest.raises(Stranger, match="does not accept this stack's SSH key"):
        sshkeys.replace_on(node)
    assert KEYS.access.public in (tmp_path / "authorized").read_text()


@pytest.mark.parametrize("host", [KEYS.installer, KEYS.host("w1")], ids=["installer", "another device"])
def test_no_other_earlier_host_key_is_trusted(node, tmp_path, host):
    holding(tmp_path, host, KEYS.access)
    with pytest.raises(Stranger, match="takes neither this stack's SSH keys nor its earlier ones"):
        sshkeys.reach(node)
