"""The options of `cluster.authorizedKeys`, judged by our rule and by the real sshd."""

import subprocess

import pytest

from monok8s_pulumi.config import parse_config
from monok8s_pulumi.workstation import authorizedkeys
from support.sshd import serving
from unit.workstation.config.test_parse import PUBLIC, raw, refusal
from unit.workstation.fakes import KEYS

TAKEN = [
    'from="127.0.0.0/8"',
    'FROM="!192.0.2.1,127.0.0.*,2001:db8::/32",no-pty',
    'restrict,pty,command="echo \\"a,  b\\" ssh-rsa x"',
    'expiry-time="209912312359",permitopen="localhost:80",permitlisten="8080",tunnel="0"',
    'environment="A=b c",no-X11-forwarding',
]
REFUSED = {
    'form="127.0.0.1"': "did you mean from?",
    "from=127.0.0.1": "not an OpenSSH public key",
    'from="127.0.0.1/8"': 'as in from="192.0.2.0/24',
    'from="127.0.0.1",from="127.0.0.1"': "from twice",
    'from="127.0.0.1", no-pty': "not an OpenSSH public key",
    'command="echo \\"': "not an OpenSSH public key",
    'no-pty="yes"': "takes no value",
    "command": "as in command=",
    'expiry-time="2099-12-31"': "as in expiry-time=",
    'permitopen="localhost"': "as in permitopen=",
    'environment="A"': "as in environment=",
    'principals="admin"': "add cert-authority",
}


def lets_in(options, folder):
    with serving(folder, f"{options} {KEYS.access.public}") as port:
        (folder / "key").touch(0o600)
        (folder / "key").write_text(KEYS.access.private)
        settings = ("BatchMode=yes", "IdentitiesOnly=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null")
        ssh = ["ssh", "-Fnone", f"-i{folder}/key", f"-p{port}", *(f"-o{each}" for each in settings)]
        result = subprocess.run([*ssh, "root@127.0.0.1", "true"], capture_output=True, text=True)
    assert result.returncode == 0 or "Permission denied" in result.stderr, result.stderr
    return result.returncode == 0


@pytest.mark.parametrize("options", TAKEN)
def test_options_that_sshd_takes_arrive_as_written(options, tmp_path):
    config = parse_config(raw({"cluster.authorizedKeys": [f"{options}  {PUBLIC}  my laptop"]}))
    assert config.cluster.authorized_keys == (f"{options} {PUBLIC} my laptop",)
    assert lets_in(options, tmp_path)


@pytest.mark.parametrize(("options", "words"), REFUSED.items())
def test_options_for_which_sshd_would_ignore_the_key_are_refused(options, words, tmp_path):
    assert words in str(refusal(raw({"cluster.authorizedKeys": [f"{options} {PUBLIC}"]})))
    assert not lets_in(options, tmp_path)


@pytest.mark.parametrize(
    ("options", "may"),
    [
        ("", True),
        ('from="192.0.2.0/24",environment="A=b,command"', True),
        ('no-pty,Command="uptime"', False),
        ("cert-authority", False),
        ('expiry-time="20301231"', False),
    ],
)
def test_only_a_key_with_a_lasting_root_shell_may_read_backups(options, may):
    line = authorizedkeys.parse(f"{options} {PUBLIC} command")
    assert (line.key, line.may_read_backups) == (PUBLIC, may)
