import json
from pathlib import Path

import pytest
import yaml

from integration.plugins.harness import Project
from monok8s.model import clusterenv
from monok8s_pulumi.cli import importenv
from monok8s_pulumi.config import parse_config
from monok8s_pulumi.standalone import stackfile
from unit.workstation.stackless import HASH, JOIN, TOKEN

PLANE = "MKS_HOSTNAME=cp1\nMKS_MGMT_ADDRESS=10.0.0.2/24\nMKS_APISERVER_ADVERTISE_ADDRESS=10.0.0.2\n"
JOIN = JOIN.replace("127.0.0.9", "10.0.0.2")
WORKER = f"MKS_HOSTNAME=w1\nMKS_CLUSTER_ROLE=worker\nMKS_INIT_CONTROL_PLANE=no\nMKS_MGMT_ADDRESS=10.0.0.3/24\n{JOIN}"
BUILD = "KUBE_VERSION=v1.33.4\n"


@pytest.fixture
def imported(stackless_run, capsys):
    def run(options="", encoding="utf-8", **contents):
        for name, text in contents.items():
            Path(f"{name}.env").write_bytes(text.encode(encoding))
        if failure := stackless_run(f"import-env {options} " + " ".join(f"{name}.env" for name in contents)):
            return failure
        config = (yaml.safe_load(capsys.readouterr().out) or {}).get("config", {})
        return {key.removeprefix("monok8s:"): value for key, value in config.items()}

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_cluster_becomes_a_configuration_that_a_stack_accepts(imported, caplog, encoding):
    shared = "MKS_DNS_NAMESERVERS='10.0.0.53 10.0.0.54'\r\nMKS_CNI_PLUGIN=default\r\nMKS_POD_SUBNET=10.50.0.0/16\r\n"
    config = imported(
        encoding=encoding,
        w1=f"{WORKER}{shared}MKS_NODE_LABELS=fast=true,rack=010\nMKS_MGMT_GATEWAY=10.0.0.1",
        cp1=PLANE + shared,
        build=BUILD + "APT_PROXY=proxy.lan:3142\nBUILD_TAG='no: #1'\n",
    )
    worker = {"role": "worker", "board": "mono-gateway", "address": "10.0.0.3/24", "gateway": "10.0.0.1"}
    assert config == {
        "version": "1.33.4",
        "devices": {
            "cp1": {"role": "control-plane", "board": "mono-gateway", "address": "10.0.0.2/24"},
            "w1": worker | {"labels": {"fast": "true", "rack": "010"}},
        },
        "cluster": {"podSubnet": "10.50.0.0/16", "dns": ["10.0.0.53", "10.0.0.54"]},
        "image": {"revision": "no: #1", "aptProxy": "proxy.lan:3142"},
    }
    parse_config({key: value if key == "version" else json.dumps(value) for key, value in config.items()})
    assert caplog.messages == ["w1.env: its token and CA hash are left out, since a stack makes its own"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("MKS_CLUSTER_DOMAIN=k8s.lan", 'MKS_CLUSTER_DOMAIN is "k8s.lan", but a stack has one cluster.domain'),
        ("MKS_API_SERVER_ENDPOINT=api.lan:6443", "a stack has one cluster.endpoint, and takes cp1.env's"),
        ("MKS_NODE_NAME=edge", 'MKS_HOSTNAME ("w1") has no key in a stack'),
        ("MKS_NODE_LABELS=monok8s.io/node-control=true", 'the label "monok8s.io/node-control" is left out'),
        ("MKS_DNS_SEARCH_DOMAINS=lan", 'MKS_DNS_SEARCH_DOMAINS ("lan") has no key in a stack'),
        ("MKS_APISERVER_ADVERTISE_ADDRESS=10.0.0.9", "MKS_APISERVER_ADVERTISE_ADDRESS"),
        ("MKS_KUBERNETES_VERSION=v1.32.3", "is 1.32.3, but `version` takes KUBE_VERSION"),
        ("MKS_CONTROL_PLANE_CERT_KEY=" + "7" * 64, "MKS_CONTROL_PLANE_CERT_KEY (a secret) has no key"),
    ],
)
def test_what_does_not_carry_over_is_named(imported, caplog, line, words):
    assert "cluster" not in imported(w1=WORKER + line, cp1=PLANE, build=BUILD)
    assert words in caplog.text and TOKEN not in caplog.text


@pytest.mark.parametrize(
    "key", [k for k in clusterenv.all_keys() if "true or false" in k.description], ids=lambda k: k.name
)
def test_no_switch_is_lost_silently(imported, caplog, key):
    plain = imported(cp1=PLANE, build=BUILD)
    flipped = clusterenv.text_of(clusterenv.parse(PLANE.encode(), ""), key) == "false"
    assert imported(cp1=f"{PLANE}{key.name}={flipped}", build=BUILD) != plain or key.name in caplog.text


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ({"a": PLANE, "b": PLANE}, "a.env and b.env are both the device cp1"),
        ({"a": PLANE + "MKS_MGMT_GATEWAY=10.9.0.1"}, "a.env: MKS_MGMT_GATEWAY: 10.9.0.1 is not another host"),
        ({"a": WORKER + "MKS_BOOTSTRAP_TOKEN="}, "none has MKS_BOOTSTRAP_TOKEN"),
        ({"a": PLANE + "HOSTNAME=a"}, "a.env, line 4: HOSTNAME is not a key"),
        ({"build": BUILD}, "no file has an MKS_ key"),
        ({"a": PLANE, "b": "# nothing"}, "b.env sets nothing"),
    ],
)
def test_what_a_stack_would_refuse_is_named_as_the_files_have_it(imported, contents, words):
    assert words in imported(**contents)


def test_workers_alone_join_and_their_token_is_not_printed(imported, caplog):
    config = imported(w1=WORKER, build=BUILD)
    assert config["join"] == {"endpoint": "10.0.0.2:6443", "caCertHash": HASH}
    assert TOKEN not in f"{config} {caplog.text}" and "joinToken is a secret" in caplog.text


@pytest.mark.slow
def test_a_stack_gets_the_token_encrypted_and_is_not_overwritten(imported, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    for name, value in Project(folder).env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(folder)
    assert imported("--stack test", w1=WORKER, build=BUILD) == {}
    text = Path("Pulumi.test.yaml").read_text()
    assert TOKEN not in text and yaml.safe_load(text)["config"]["plugins:devices"]["w1"]["role"] == "worker"
    assert importenv.Stack("test").pulumi("config", "get", "joinToken").strip() == TOKEN
    assert "already has plugins:version" in imported("--stack test", cp1=PLANE)
    assert Path("Pulumi.test.yaml").read_text() == text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "config:\n  a:b: c\n"),
        ("# mine\r\nsalt: x", "# mine\nsalt: x\nconfig:\n  a:b: c\n"),
        ("config: {}\nsalt: x\n", "config:\n  a:b: c\nsalt: x\n"),
        ("config: # mine\n\n    a:keys: k # too\n", "config: # mine\n    a:b: c\n\n    a:keys: k # too\n"),
        ("config: {a: b}\n", None),
    ],
)
def test_a_stacks_file_keeps_what_it_had(before, after):
    assert stackfile.with_config(before, {"a:b": "c"}) == after
