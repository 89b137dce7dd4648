import json

import pytest
import yaml

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.model import clusterenv, configdocument
from monok8s.model.nodeconfig import Network, NodeConfig

HEAD = "apiVersion: monok8s.io/v1alpha1\nkind: MonoKSConfig\nmetadata: {name: w1}\n"
SAMPLE = f"""{HEAD}spec:
  clusterName: 007
  clusterRole: worker
  initControlPlane: false
  bootstrapToken: ""
  nodeLabels: {{fast: true, rack: 1.10}}
  network:
    hostname: w1
    dnsNameservers: [10.0.0.1]
"""
WORKER = NodeConfig(
    cluster_name="007",
    cluster_role="worker",
    init_control_plane=False,
    node_labels={"fast": "true", "rack": "1.10"},
    network=Network(hostname="w1", dns_nameservers=("10.0.0.1",)),
)
SPELLINGS = {
    "plain": SAMPLE.encode(),
    "crlf": SAMPLE.replace("\n", "\r\n").encode(),
    "bom": SAMPLE.encode("utf-8-sig"),
    "utf-16": SAMPLE.encode("utf-16"),
    "separators": f"---\n{SAMPLE}---\n".encode(),
    "case": SAMPLE.replace("clusterRole: worker", "ClusterRole: Worker").replace("network", "Network").encode(),
    "json with tabs": json.dumps(yaml.load(SAMPLE, yaml.BaseLoader), indent="\t").encode(),
    **{word: SAMPLE.replace("false", word).encode() for word in ("no", "False", "0", "'no'")},
}


def mistake(text):
    with pytest.raises(Failure) as caught:
        configdocument.parse(text.encode(), "node.yaml")
    return str(caught.value)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_it_reads_the_same_however_it_was_saved(spelling):
    assert configdocument.parse(SPELLINGS[spelling], "node.yaml") == WORKER


def test_every_field_of_the_spec_has_a_key():
    fields = {key.field for key in clusterenv.all_keys()}
    spec = json.loads(documents.encode(NodeConfig()))
    assert fields == spec.keys() - {"network"} | {f"network.{name}" for name in spec["network"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "spec: {clusterRol: worker}", "spec.clusterRol is not a known key; did you mean clusterRole?"),
        (HEAD + "spec: {network: {managementCIDR: 10.0.0.1}}", "spec.network.managementCIDR has a wrong value"),
        (HEAD + "spec: {network: eth0}", "spec.network is not a map"),
        (HEAD + "spec: {bootstrapToken: hunter2}", "spec.bootstrapToken has a wrong value"),
        (HEAD + "spec: {bootstrapToken: 'hunter2}", "line 4 is not YAML"),
        (HEAD + "spec: {nodeName: a, nodeName: hunter2}", "this key is there twice"),
        (HEAD + "spec: {nodeName: &a a, clusterName: *a}", "has a YAML alias"),
        (HEAD + "spec: " + "[" * 20_000, "more than 16 levels"),
        (HEAD + "#" * 300_000, "larger than 256 KiB"),
        (HEAD + "spec: {}", "sets nothing"),
        (SAMPLE + "---\n" + SAMPLE, "has 2 YAML documents"),
        ("MKS_HOSTNAME=a", "is not a MonoKSConfig"),
        ("", "is not a MonoKSConfig"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_names_its_place_and_shows_no_value(text, message):
    assert message in mistake(text)
    assert "hunter2" not in mistake(text)
