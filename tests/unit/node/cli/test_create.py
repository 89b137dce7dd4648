import argparse
import hashlib
import json

import msgspec
import pytest
import yaml

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.boot.uboot import loader
from monok8s.cli import create, pods
from monok8s.cluster.rules import installation
from monok8s.kube.access import Access
from monok8s.kube.api import Api
from monok8s.kube.kubeconfig import Kubeconfig
from monok8s.model import configdocument, names, workloads
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.resources import Upgrade
from monok8s.model.workloads import Choices
from monok8s.upgrade import hostlink
from unit.node.rig import BOARD, OLD

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
ENDPOINT = ("192.0.2.1", "6443")
KUBECONFIG = """
current-context: one
contexts:
- {name: one, context: {cluster: first, namespace: fleet}}
- {name: two, context: {cluster: second}}
clusters:
- {name: first, cluster: {server: "https://192.0.2.1:6443"}}
- {name: second, cluster: {server: "https://api.example"}}
users: null
"""


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "absent")
    monkeypatch.setattr(paths, "CLUSTER_ENV", tmp_path / "cluster.env")
    (tmp_path / "config").write_text(KUBECONFIG)
    (tmp_path / "keys").write_text(KEY)

    def run(line):
        parser = argparse.ArgumentParser()
        create.flags(parser)
        create.run(parser.parse_args(line.split()))
        return capsys.readouterr().out

    return run


@pytest.fixture
def made(printed):
    return lambda line: list(yaml.safe_load_all(printed(line)))


def pod(manifests):
    return manifests[-1]["spec"]["template"]["spec"]


def environment(manifests):
    return {variable["name"]: variable.get("value") for variable in pod(manifests)["containers"][0]["env"]}


@pytest.mark.parametrize("what", ["crds", "agent", "controller", "sshd --authorized-keys keys", "config", "OSUpgrade"])
def test_every_object_has_the_four_labels(made, what):
    labels = {f"app.kubernetes.io/{label}" for label in ("name", "component", "part-of", "managed-by")}
    assert {labels <= manifest["metadata"]["labels"].keys() for manifest in made(what)} == {True}


@pytest.mark.parametrize(
    ("flags", "namespace", "endpoint"),
    [
        ("", names.NAMESPACE, (None, None)),
        ("--kubeconfig config", "fleet", ENDPOINT),
        ("--kubeconfig config --context two", names.NAMESPACE, ("api.example", "443")),
        ("--kubeconfig config --cluster second -n 1e3", "1e3", ("api.example", "443")),
        ("--kubeconfig config -s https://[2001:db8::1]:8443/", "fleet", ("2001:db8::1", "8443")),
        ("--server 192.0.2.1:6443 --token x --as=y --insecure-skip-tls-verify", names.NAMESPACE, ENDPOINT),
    ],
)
def test_namespace_and_endpoint_come_from_kubectls_flags(made, flags, namespace, endpoint):
    manifests = made(f"{flags} agent")
    assert tuple(environment(manifests).get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT")) == endpoint
    places = [part for manifest in manifests for part in (manifest["metadata"], *manifest.get("subjects", []))]
    assert {place.get("namespace") for place in places} == {namespace, None}
    assert (manifests[0]["kind"] == "Namespace") == (namespace == names.NAMESPACE)


def test_of_several_kubeconfigs_the_first_counts(made, tmp_path, monkeypatch):
    (tmp_path / "first").write_bytes("current-context: two\r\n".encode("utf-16"))
    monkeypatch.setenv("KUBECONFIG", "absent:first:config")
    assert environment(made("controller"))["KUBERNETES_SERVICE_HOST"] == "api.example"


def test_on_a_node_with_no_kubeconfig_the_endpoint_is_its_own(made):
    paths.CLUSTER_ENV.write_text("MKS_MGMT_ADDRESS=192.0.2.7/24\n")
    assert environment(made("controller"))["KUBERNETES_SERVICE_HOST"] == "192.0.2.7"


@pytest.mark.parametrize("what", ["agent", "controller", "sshd --authorized-keys keys"])
def test_only_a_named_image_is_pulled(made, what):
    assert pod(made(what))["containers"][0]["imagePullPolicy"] == "Never"
    own = pod(made(f"{what} --image r.example:5000/own:1 --image-pull-secret a,b --image-pull-secret c,a"))
    assert [own["containers"][0][key] for key in ("image", "imagePullPolicy")] == [
        "r.example:5000/own:1",
        "IfNotPresent",
    ]
    assert [secret["name"] for secret in own["imagePullSecrets"]] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("agent --image-pull-secret a", "needs --image"),
        ("agent --image https://r.example/a", "not an image name"),
        ("agent --image a --image-pull-secret A_b", "name of a Secret"),
        ("agent -n a.b", "name of a namespace"),
        ("agent --kubeconfig absent", "there is no kubeconfig at absent"),
        ("agent --kubeconfig keys", "keys is not a kubeconfig"),
        ("agent --kubeconfig /dev/zero", "larger than 4 MiB"),
        ("agent --kubeconfig config --context three", "no context named 'three'; use one of one, two"),
        ("agent -s https://proxy.example/clusters/a", "the API's own address"),
        ("agent -s a:99999", "the API's own address"),
        ("crds --image a", "only for agent, controller, sshd"),
        ("sshd", "give --authorized-keys"),
        ("sshd --authorized-keys absent", "no file that can be read"),
        ("sshd --authorized-keys /dev/zero", "larger than 64 KiB"),
        ("sshd --authorized-keys keys --port 22", "the host uses it"),
        ("osupgrade --version 1.34", "three parts"),
        ("osupgrade --catalog catalog.json", "not an HTTP URL"),
    ],
)
def test_a_mistake_is_named(printed, line, message):
    with pytest.raises(Failure, match=message):
        printed(line)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_keep_their_options_however_they_were_saved(made, tmp_path, encoding):
    lines = [f"{KEY} Zoë: #1", f'from="192.0.2.*",command="echo $(a) \'b\'"\t{KEY}']
    (tmp_path / "keys").write_bytes("\r\n".join(["# mine", "", *lines]).encode(encoding))
    assert made("sshd --authorized-keys keys")[0]["data"]["authorized_keys"] == "\n".join([*lines, ""])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# none\n", "holds no key"),
        (f"{KEY}\n{KEY[:-8]}", "line 2 is not an OpenSSH public key"),
        (KEY.replace("ssh-ed25519", "ssh-rsa"), "line 1 is not"),
        (f"{KEY}\n-----BEGIN OPENSSH PRIVATE KEY-----\n", "holds a private key"),
    ],
)
def test_what_is_no_public_key_is_refused(printed, tmp_path, text, message):
    (tmp_path / "keys").write_text(text)
    with pytest.raises(Failure, match=message):
        printed("sshd --authorized-keys keys")


def test_our_own_parsers_read_the_samples(printed, made):
    assert configdocument.parse(printed("monoksconfig").encode(), "the sample") == NodeConfig()
    unread, meant = (
        msgspec.convert(made(line)[0], Upgrade).spec for line in ("osupgrade", "osupgrade --version 1.33.4 -s a")
    )
    assert (unread.paused, meant.paused, meant.desired_version) == (True, False, "v1.33.4")
    assert meant.catalog.url == "http://a:7480/catalog.json"


def test_a_change_to_the_agent_or_the_controller_raises_the_revision():
    manifests = [make(ENDPOINT, "ctl") for make in installation.COMPONENTS.values()]
    digest = hashlib.sha256(json.dumps(manifests, sort_keys=True).encode()).hexdigest()[:8]
    assert (installation.REVISION, digest) == (4, "6084bb25"), "raise REVISION, and write both here"


def live():
    components = [installation.component(name, ENDPOINT, Choices()) for name in installation.COMPONENTS]
    return [*installation.definitions(), *components[0], *components[1]]


def test_a_crd_is_applied_only_over_one_with_fewer_fields():
    found = live()
    fields = [
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] for crd in found[:2]
    ]
    fields[0].popitem()
    fields[1]["later"] = {"type": "string"}
    assert installation.due(found, ENDPOINT) == installation.definitions()[:1]


def test_a_missing_object_brings_back_its_component_alone():
    due = installation.due(live()[:-1], ENDPOINT)
    assert due == installation.component("controller", ENDPOINT, Choices())


def test_a_stack_is_known_by_its_objects():
    assert (installation.has_stack(live()), installation.has_stack(workloads.agent(ENDPOINT, "pulumi"))) == (
        False,
        True,
    )


def test_the_agent_finds_its_files_where_its_pod_has_them(made):
    manifests = made("agent")
    mounts = {
        mount["mountPath"]: mount.get("readOnly", False) for mount in pod(manifests)["containers"][0]["volumeMounts"]
    }
    assert {path for path, read_only in mounts.items() if not read_only} == {"/dev", "/host/run/monok8s"}
    named = [environment(manifests)[name] for name in ("CLUSTER_ENV_FILE", "FW_ENV_CONFIG_FILE")]
    assert named == ["/host/opt/monok8s/config/cluster.env", f"/host/{loader.TOOLS_CONFIG}"]
    assert {path.rpartition("/")[0] for path in named} <= mounts.keys()


@pytest.mark.parametrize(("finished", "gate"), [(True, False), (True, True), (False, False)])
def test_the_host_takes_tasks_once_it_has_booted_and_while_the_gate_is_open(tmp_path, monkeypatch, finished, gate):
    monkeypatch.setattr(hostlink, "AGENT_VIEW", tmp_path)
    files.save(hostlink._view(paths.RELEASE), ReleaseInfo(id=OLD, board=BOARD, images={}))
    for path, exists in ((paths.SLOT, True), (paths.BOOTSTRAPPED, finished), (paths.CONTROL_GATE, gate)):
        if exists:
            files.write(hostlink._view(path), "A")
    assert hostlink.OwnHost().read().bootstrapped == (finished and not gate)


def test_an_agent_that_is_told_nothing_reads_its_nodes_file(tmp_path, monkeypatch):
    (tmp_path / "env").write_text("MKS_HOSTNAME=w1\nMKS_API_SERVER_ENDPOINT=192.0.2.1:8443\n")
    variables = {
        "KUBERNETES_SERVICE_HOST": "10.96.0.1",
        "CLUSTER_ENV_FILE": "absent",
        "MONOK8S_METRICS_ADDRESS": "off",
        workloads.ENDPOINT_FROM_NODE: "true",
    }
    monkeypatch.setattr(pods.os, "environ", variables)
    monkeypatch.setattr(
        "monok8s.kube.api.Api.of_pod", lambda: Api(Access(Kubeconfig({"server": "http://127.0.0.1"}, {})))
    )
    started = []
    monkeypatch.setattr("monok8s.kube.loop.beside", lambda *_: None)
    monkeypatch.setattr("monok8s.kube.loop.forever", lambda worker, _: started.append(worker))
    pods.agent(argparse.Namespace(env_file=tmp_path / "env"))
    assert (variables["KUBERNETES_SERVICE_HOST"], variables["KUBERNETES_SERVICE_PORT"]) == ("192.0.2.1", "8443")
    assert started[0]._node == "w1"
