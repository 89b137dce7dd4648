"""`monok8s join-token`, against the real API server and the real signer."""

import base64
import json
import logging
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from integration.api import tokens
from monok8s.base import envfile
from monok8s.base.errors import Failure
from monok8s.cluster import tokens as invitation
from monok8s.cluster.rules.tokens import CLUSTER_INFO, SECRETS
from monok8s_pulumi.cli import main

TOKEN, HASH, ENDPOINT = "MKS_BOOTSTRAP_TOKEN", "MKS_DISCOVERY_TOKEN_CA_CERT_HASH", "MKS_API_SERVER_ENDPOINT"

WITHOUT_LINUX = """
import fcntl, os, select, socket, time
import psutil  # has a part for each system, and its part for Linux needs these names
absent_on_macos = {
    os: "memfd_create O_DIRECT O_PATH O_TMPFILE fdatasync posix_fadvise posix_fallocate sched_getaffinity pipe2",
    socket: "SO_BINDTODEVICE AF_NETLINK AF_PACKET",
    select: "epoll",
    fcntl: "F_SETPIPE_SZ",
    time: "CLOCK_BOOTTIME",
}
for module, names in absent_on_macos.items():
    for name in names.split():
        vars(module).pop(name, None)
from monok8s_pulumi.cli.main import main
main()
"""


class Helper:
    def __init__(self, servers, admin, folder, monkeypatch, capsys):
        self.admin, self._monkeypatch, self._capsys = admin, monkeypatch, capsys
        self.file, self.target = folder / "kubeconfig", folder / "new/cluster.env.work"
        self.config = json.loads(servers.kubeconfig())
        self.save()

    def save(self, **user):
        if user:
            self.config["users"][0]["user"] = user
        self.file.write_text(yaml.safe_dump(self.config))

    def __call__(self, *arguments, **variables):
        with self._monkeypatch.context() as patch:
            for name, value in ({"KUBECONFIG": self.file, "CLUSTER_ENV_WORK": self.target} | variables).items():
                patch.setenv(name, str(value))
            parsed = main._parser().parse_args(["join-token", *arguments])
            parsed.action(parsed)
        return self._capsys.readouterr().out

    @property
    def values(self):
        return envfile.read(self.target.read_bytes(), "the target")

    @property
    def secret(self):
        found = self.admin.get(f"{SECRETS}/bootstrap-token-{self.values[TOKEN][:6]}")
        return {key: base64.b64decode(value).decode() for key, value in found["data"].items()}


@pytest.fixture
def helper(joinable, admin, tmp_path, monkeypatch, capsys, caplog):
    caplog.set_level(logging.INFO)
    admin.delete(SECRETS)
    return Helper(joinable, admin, tmp_path, monkeypatch, capsys)


def test_the_command_makes_a_signed_token_that_a_node_accepts(helper, joinable):
    # Neither Pulumi nor any other program is on the PATH.
    environment = {"CLUSTER_ENV_WORK": str(helper.target), "PATH": ""}
    command = [sys.executable, "-c", WITHOUT_LINUX, "join-token", "--kubeconfig", helper.file]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    token, ca_hash = helper.values[TOKEN], tokens.hash_of(joinable.authority)
    # The kubeconfig's own server is on loopback, which is of no use to a node.
    assert helper.values == {ENDPOINT: tokens.ADVERTISED, TOKEN: token, HASH: ca_hash}
    expected = f"kubeadm join {tokens.ADVERTISED} --token {token} --discovery-token-ca-cert-hash {ca_hash}\n"
    assert result.stdout == expected
    assert "warning" not in result.stderr and token not in result.stderr
    assert helper.target.stat().st_mode & 0o777 == 0o600
    assert f"jws-kubeconfig-{token[:6]}" in helper.admin.get(CLUSTER_INFO)["data"]
    left = datetime.fromisoformat(helper.secret["expiration"]) - datetime.now(UTC)
    assert timedelta(hours=23) < left <= timedelta(hours=24)
    assert invitation.check(joinable.url.removeprefix("https://"), token, ca_hash).domain == "theirs.test"


@pytest.mark.parametrize(
    ("variables", "expiration"),
    [({"TTL_HOURS": 0}, None), ({"TTL_HOURS": 0, "EXPIRATION": "2999-01-01T02:00:00+02:00"}, "2999-01-01T00:00:00Z")],
)
def test_the_lifetime_can_be_chosen(helper, variables, expiration):
    helper(WAIT_SECONDS=0, **variables)
    assert helper.secret.get("expiration") == expiration


def test_a_merge_keeps_the_rest_of_the_file(helper):
    helper.target.parent.mkdir()
    helper.target.write_text(f"# Mine\r\nexport {TOKEN} = old # short-lived\r\nMKS_HOSTNAME=w", encoding="utf-16")
    helper(TOKEN_ID="abc123", TOKEN_SECRET="0" * 16, WAIT_SECONDS=0)
    first = ["# Mine", f"{TOKEN}=abc123.{'0' * 16} # short-lived", "MKS_HOSTNAME=w"]
    assert helper.target.read_text().splitlines()[:3] == first


def test_a_token_that_exists_is_shown_and_never_overwritten(helper):
    with pytest.raises(Failure, match="there is no join token; make one"):
        helper("--show")
    made = helper(TOKEN_ID="abc123", WAIT_SECONDS=0)
    written = helper.target.read_text()
    assert helper(TOKEN_ID="abc123", WAIT_SECONDS=0) == made
    helper.target.unlink()
    assert helper("--show") == helper("--show", "abc123") == written
    with pytest.raises(Failure, match="has another secret"):
        helper(TOKEN_ID="abc123", TOKEN_SECRET="1" * 16)
    assert not helper.target.exists()


def test_an_expired_token_is_not_shown(helper, caplog):
    helper(TOKEN_ID="abc123", EXPIRATION="2001-01-01T00:00:00Z")
    assert "EXPIRATION is in the past" in caplog.text
    with pytest.raises(Failure, match="abc123 has expired"):
        helper("--show", "abc123")


def test_a_missing_signature_only_warns(helper, joinable, caplog):
    helper.admin.delete(CLUSTER_INFO)
    try:
        assert helper(WAIT_SECONDS=0).startswith("kubeadm join 127.0.0.1:")
    finally:
        helper.admin.create(tokens.cluster_info(joinable.authority))
    assert "bootstrapsigner" in caplog.text
    assert helper.values[TOKEN][:6] == helper.secret["token-id"]


@pytest.mark.parametrize(
    "variable", ["TTL_HOURS=-1", "TTL_HOURS=1d", "WAIT_SECONDS=nan", "EXPIRATION=soon", "TOKEN_ID=AB", "TOKEN_SECRET=x"]
)
def test_a_bad_variable_is_named_before_anything_is_made(helper, variable):
    name, value = variable.split("=")
    with pytest.raises(Failure, match=f"^{name} is "):
        helper(**{name: value})
    assert not helper.admin.list(SECRETS) and not helper.target.exists()


def test_a_kubeconfig_may_refer_to_files_beside_it_and_be_split_in_two(helper, joinable):
    folder = helper.file.parent
    (folder / "ca.pem").write_text(joinable.authority)
    (folder / "token").write_text(f"{joinable.token}\r\n")
    helper.config["clusters"][0]["cluster"]["certificate-authority"] = "ca.pem"
    del helper.config["users"]
    helper.save()
    users = {"users": [{"name": "test", "user": {"tokenFile": "token"}}], "clusters": None, "current-context": "other"}
    (folder / "users").write_text(yaml.safe_dump(users), encoding="utf-16", newline="\r\n")
    helper(KUBECONFIG=os.pathsep.join(map(str, (folder / "absent", helper.file, folder / "users"))), WAIT_SECONDS=0)
    assert helper.secret["usage-bootstrap-signing"] == "true"


def test_a_kubeconfig_may_get_its_credential_from_a_plugin(helper, joinable):
    script = (
        "import json, os; answer = json.loads(os.environ['KUBERNETES_EXEC_INFO']);"
        "print(json.dumps(answer | {'status': {'token': os.environ['HANDED']}}))"
    )
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", script],
        "env": [{"name": "HANDED", "value": joinable.token}],
    }
    helper.save(exec=plugin)
    helper(WAIT_SECONDS=0)
    assert helper.secret["usage-bootstrap-signing"] == "true"


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"token": "a-stale-credential"}, "Unauthorized; use one that may manage Secrets"),
        ({"token": "REDACTED"}, "damaged or redacted"),
        ({"client-key-data": "DATA+OMITTED", "client-certificate-data": "DATA+OMITTED"}, "cannot be used"),
        ({"client-key": "gone.pem"}, "gone.pem as client-key: No such file"),
        ({"exec": {"command": "no-such-plugin", "installHint": "ask us"}}, "no-such-plugin cannot be run.*ask us"),
        ({"exec": {"command": "false"}}, "gave no credential"),
        ({"exec": "text"}, "is not a kubeconfig"),
        ({"auth-provider": {"name": "oidc"}}, "uses auth-provider"),
    ],
)
def test_a_credential_that_does_not_work_is_explained(helper, user, message):
    helper.save(**user)
    with pytest.raises(Failure, match=message) as failure:
        helper()
    assert "a-stale-credential" not in str(failure.value)
    assert not helper.target.exists()
