"""`monok8s status` and `support-bundle`, and the controller's metrics, on a real API server."""

import json
import os
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from integration.api import manifests
from integration.api.manifests import V34
from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.config import nodespec
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import diagnostics
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.operations import secretsources, status, supportbundle
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.steps.requests import Flashed
from monok8s_pulumi.workstation.keys import KeyPair, StackKeys
from support import devices, leaks, reports

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
KEYS = StackKeys.generate()
SECRETS = {
    "seed": leaks.b64(KEYS.release_seed),
    "access key": KEYS.access.private,
    "CA key": KeyPair.of(b"c" * 32).private,
    "admin.conf": KeyPair.of(b"a" * 32).private,
    "token": "qwertyuiop123456",
    "certificate key": "5e" * 16 + "c7" * 16,
    "console hash": "$6$pepper$" + "Zq8/." * 17 + "y",
    "provider on the node": "plums and 7 pears",
    "provider in the stack": "figs & dates",
    "Secret": "correct-horse",
    "Secret on a later page": "battery staple",
}
NEVER_TAKEN = {
    "variable": "in-a-variable",
    "annotation": "in-an-annotation",
    "comment": "in-a-comment",
    "log": "my-log",
}


class Recorded(Stack):
    """A state with a control plane and a worker."""

    def __init__(self, kubeconfig):
        super().__init__("test")
        same = {"board": "lab", "endpoint": "", "stack_id": KEYS.stack_id, "install": "", "settings": ""}
        roles = {"cp1": "control-plane", "w1": "worker"}
        flashed = [Flashed(host=Host(name=name, address="127.0.0.1"), role=roles[name], **same) for name in roles]
        self._results = {"keys": [documents.encode(KEYS)], "flash": list(map(documents.encode, flashed))}
        self._results["cluster"] = [kubeconfig]

    def results(self, step):
        return self._results.get(step, [])

    def pulumi(self, *arguments):
        assert arguments == ("config", "--json", "--show-secrets")
        hidden = {"value": json.dumps({"login": {"WORD": SECRETS["provider in the stack"]}}), "secret": True}
        return json.dumps({"monok8s:version": {"value": "1.34.3"}, "monok8s:credentialProviderSecrets": hidden})


@pytest.fixture
def stack(servers, monkeypatch, tmp_path):
    def run(connection, *command, **_):
        if connection.host.name == "w1":
            raise Unreachable("w1 does not answer")
        answers = {"status": DeviceStatus(release=V34, slot="A"), "report": reports.of_control_plane()}
        return documents.encode(answers[command[1]]) if command[0] == "ctl" else devices.run(connection, *command)

    devices.move_node(monkeypatch, tmp_path / "node")
    monkeypatch.setattr(Connection, "run", run)
    # The others would look at this machine.
    monkeypatch.setattr(diagnostics, "_commands", lambda: {"said.txt": f"echo {SECRETS['Secret']}"})
    return Recorded(servers.kubeconfig())


def test_status_shows_the_nodes_and_the_rollout(cluster, stack):
    cluster.start("cp1", release=V34)
    cluster.upgrade()
    cluster.finish()
    assert "Rollout monok8s: Succeeded" in status.report(stack)
    found = json.loads(status.report(stack, as_json=True))
    assert [device["node"] for device in found["devices"]] == ["Ready", "not joined"]
    assert found["cluster"]["rollouts"]["monok8s"]["resolvedVersion"] == V34


def plant(cluster, secrets):
    lines = [f"# {NEVER_TAKEN['comment']}", f"MKS_BOOTSTRAP_TOKEN=abcdef.{SECRETS['token']}", "MKS_HOSTNAME=cp1"]
    lines += [f"MKS_CONTROL_PLANE_CERT_KEY={SECRETS['certificate key']}"]
    files.write(paths.CLUSTER_ENV, "\r\n".join([*lines, f"MKS_CONSOLE_PASSWORD_HASH='{SECRETS['console hash']}'"]))
    files.write(paths.PKI / "ca.key", SECRETS["CA key"])
    files.write(paths.ADMIN_CONF, f"users:\n- user:\n    client-key-data: {leaks.b64(SECRETS['admin.conf'])}\n")
    given = {"credentialProviderSecrets": {"login": {"WORD": SECRETS["provider on the node"]}}}
    files.write(nodespec.STORED, json.dumps({"settings": given}))
    for name, key in {"a": "Secret", "b": "Secret on a later page"}.items():
        cluster.create(manifests.manifest("v1", "Secret", name, "default", stringData={"word": SECRETS[key]}))
    text = "".join(f"planted {form} here\n" for secret in secrets.values() for form in leaks.spellings(secret))
    for file in ("kubelet.1.log", "previous/sshd.log"):
        files.write(paths.LOGS / file, text)
    files.write(paths.LOGS / "kubelet.log", "the end\n")
    files.write(paths.POD_LOGS / "kube-system_etcd-cp1_x/etcd/0.log", text)
    files.write(paths.POD_LOGS / "default_web_x/web/0.log", NEVER_TAKEN["log"])
    container = {"name": "c", "image": "i", "args": [text], "env": [{"name": "A", "value": NEVER_TAKEN["variable"]}]}
    template = {"metadata": {"labels": {"a": "b"}, "annotations": {"note": NEVER_TAKEN["annotation"]}}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template | {"spec": {"containers": [container]}}}
    cluster.create(manifests.manifest("apps/v1", "Deployment", "leaky", "kube-system", spec=spec))
    return text


def test_a_support_bundle_holds_no_secret(cluster, stack, tmp_path, monkeypatch):
    monkeypatch.setattr(secretsources, "_PAGE", "1")
    cluster.add("cp1")
    secrets = SECRETS | {"kubeconfig": cluster.servers.token}
    text = plant(cluster, secrets)
    assert {name for name, _ in leaks.found({"": text}, secrets)} == secrets.keys()
    file = supportbundle.write(stack, tmp_path)
    bundle = leaks.unpacked(file)
    assert leaks.found(bundle, secrets | NEVER_TAKEN) == set()
    places = ("current/kubelet.log", "previous/sshd.log", "pods/etcd-cp1/etcd.log")
    for name in (*(f"devices/cp1/logs/{place}" for place in places), "cluster/kube-system/deployments.json"):
        assert bundle[name].count("planted ") == text.count("planted "), name
    assert bundle["devices/cp1/logs/current/kubelet.log"].endswith("here\nthe end\n")
    assert json.loads(bundle["cluster/nodes.json"])["items"][0]["metadata"]["name"] == "cp1"
    assert json.loads(bundle["configuration.json"])["monok8s:version"] == "1.34.3"
    assert "w1: w1 does not answer" in bundle["missing.txt"] and supportbundle.UNCHECKED not in bundle["missing.txt"]
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_bundle_with_no_access_to_secrets_says_so_and_a_long_log_is_cut_at_a_line(stack, servers, tmp_path, caplog):
    files.write(paths.CLUSTER_ENV, f"abcdef.{SECRETS['token']}\n")
    files.write(paths.LOGS / "kubelet.log", "a whole line\n" * 50_000)
    bundle = leaks.unpacked(supportbundle.write(Recorded(servers.kubeconfig("expired")), tmp_path / "out.tar.gz"))
    assert supportbundle.UNCHECKED in caplog.text and "cp1's cluster.env" in bundle["missing.txt"]
    assert leaks.found(bundle, {"token": SECRETS["token"]}) == set()
    assert bundle["devices/cp1/logs/current/kubelet.log"] == "a whole line\n" * (diagnostics.LOG_BYTES // 13)


@pytest.mark.parametrize(
    ("name", "words"), [("taken", "exists"), ("absent/out", "no directory"), ("taken/a", "no directory")]
)
def test_a_bundle_overwrites_nothing(stack, tmp_path, name, words):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(Failure, match=words):
        supportbundle.write(stack, tmp_path / name)
    assert (tmp_path / "taken").read_text() == "mine"


def test_a_controller_whose_port_is_taken_works_and_its_successor_serves_metrics(cluster, tmp_path):
    def controller(port):
        command = [Path(sys.executable).with_name("ctl"), "controller", "--kubeconfig", tmp_path / "kubeconfig"]
        return subprocess.Popen(
            command, env=os.environ | {"MONOK8S_METRICS_ADDRESS": f"127.0.0.1:{port}", "POD_NAME": "c"}
        )

    def scrape():
        with suppress(OSError), DIRECT.open(f"http://127.0.0.1:{port}/metrics") as answer:
            families = text_string_to_metric_families(answer.read().decode())
            found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
            return found["monok8s_controller_leader",] and found
        return None

    cluster.add("cp1", release=V34)
    cluster.upgrade()
    (tmp_path / "kubeconfig").write_text(cluster.servers.kubeconfig())
    with socket.create_server(("127.0.0.1", 0)) as other, controller(port := other.getsockname()[1]) as first:
        try:
            cluster.finish()
        finally:
            first.kill()
    with controller(port) as second:
        try:
            found = cluster.until(scrape)
        finally:
            second.kill()
    assert [found["monok8s_upgrade_phase", phase, "monok8s"] for phase in ("Succeeded", "Failed")] == [1, 0]
    assert found["monok8s_cluster_node_info", "cp1", V34] == found["monok8s_cluster_node_step", "cp1", "Idle"] == 1
