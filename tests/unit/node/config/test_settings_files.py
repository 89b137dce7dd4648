"""What follows from settings, with no node."""

import json

import pytest

from monok8s.base.errors import Failure
from monok8s.config.rules import localdns, vitals
from monok8s.config.rules.localdns import LocalDNS
from monok8s.config.rules.settings import Settings, kubelet_drop_in, provider_config
from monok8s.config.rules.vitals import Vitals
from monok8s.config.sections import describe, parse
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.versions import Version
from unit.node.rig import BOARD, NEW

VERSION = Version(1, 34, 3)
FILE = """\
kubelet:
  maxPods: 60
  serializeImagePulls: false
localDNS: true
credentialProviders:
  - name: login
    matchImages: [example.com]
    env: [{name: USER, value: "y"}]
credentialProviderSecrets:
  login: {PASSWORD: "a \\"$b\\" #é\\n"}
"""


def read(text):
    return parse(text.encode(), "f", VERSION)


@pytest.mark.parametrize(
    "data",
    [
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        f"---\nformat: 1\n{FILE}".rstrip().encode(),
        FILE.replace("60", '"60"').replace("true", "'Yes'").replace("false", "OFF").encode(),
        FILE.replace('[{name: USER, value: "y"}]', "{USER: y}").replace("[example.com]", "example.com").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(data):
    assert parse(data, "f", VERSION) == read(FILE)


def test_every_mistake_of_a_file_is_named():
    with pytest.raises(Failure, match=r"(?s)kubelet.kind: is monok8s's own.*kubelet.maxpods.*localDns.*localDNS\?"):
        read("kubelet: {kind: x, maxpods: 1}\nlocalDns: true")


def test_only_an_empty_map_removes_every_setting():
    assert read("{}") == Settings()
    with pytest.raises(Failure, match="is empty"):
        read("# nothing\n")


def test_the_drop_in_has_the_baseline_under_the_overlay():
    baseline, own = (json.loads(kubelet_drop_in(settings, {})) for settings in (Settings(), read(FILE)))
    assert baseline["rotateCertificates"]
    assert baseline["authentication"] == {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}}
    assert own == baseline | {"maxPods": 60, "serializeImagePulls": False, "clusterDNS": ["169.254.10.11"]}


@pytest.mark.parametrize(
    ("given", "of_cluster", "reserved"),
    [
        ({}, {}, {"cpu": "50m", "memory": "384Mi", "pid": "1000"}),
        ({"systemReserved": {"memory": "0"}}, {}, {"cpu": "50m", "memory": "0", "pid": "1000"}),
        ({"kubeReserved": {"memory": "1Gi"}}, {"systemReserved": {"cpu": "1"}}, {"pid": "1000"}),
        ({"reservedMemory": [{"limits": {"memory": "100Mi"}}]}, {}, {"cpu": "50m", "pid": "1000"}),
    ],
)
def test_what_nobody_has_reserved_is_kept_from_pods(given, of_cluster, reserved):
    assert json.loads(kubelet_drop_in(Settings(kubelet=given), of_cluster))["systemReserved"] == reserved


def test_a_files_unknown_feature_gate_is_refused():
    with pytest.raises(Failure, match=r"kubelet.featureGates.DevicePluginCDIDevices: is unknown to the kubelet"):
        read("kubelet: {featureGates: {DevicePluginCDIDevices: true}}")


def test_a_secret_reaches_the_provider_as_it_is_and_nothing_else():
    settings = read(FILE)
    (provider,) = json.loads(provider_config(settings))["providers"]
    assert provider["env"] == [{"name": "PASSWORD", "value": 'a "$b" #é\n'}, {"name": "USER", "value": "y"}]
    assert "$b" not in f"{settings.public} {describe({}, settings.public)}"
    assert settings.digest != read(FILE.replace("$b", "$c")).digest


def test_changes_are_told_value_by_value():
    after = read("kubelet: {maxPods: 30, serializeImagePulls: false}\nlocalDNS: {staleSeconds: 0}")
    assert describe(read(FILE).public, after.public)[-3:] == [
        'credentialProviders.login.matchImages: ["example.com"] to unset (restarts the kubelet)',
        "kubelet.maxPods: 60 to 30 (restarts the kubelet)",
        "localDNS.staleSeconds: unset to 0 (restarts LocalDNS and the kubelet)",
    ]


def test_upstreams_search_and_options_come_from_any_blanks_or_tabs():
    original = (
        "# nameserver 192.0.2.9\r\nnameserver\t192.0.2.1\r\n  nameserver \t 2001:db8::1 ; second\r\n"
        "nameserver 127.0.0.53\nnameserver 169.254.10.11\nnameserver 192.0.2.1\nnameserver }\nnameserver\n"
        "search\ta.test \tb.test\noptions  ndots:2\tedns0"
    )
    found = localdns.resolver(LocalDNS(), original)
    assert found.servers == ("192.0.2.1", "2001:db8::1")
    assert localdns.resolv_conf(found) == "nameserver 169.254.10.10\nsearch a.test b.test\noptions ndots:2 edns0\n"
    assert localdns.resolver(LocalDNS(upstreams=("192.0.2.5",)), original) == (("192.0.2.5",), found.kept)
    with pytest.raises(Failure, match="names no server but loopback"):
        localdns.resolver(LocalDNS(), "nameserver ::1\nnameserver 169.254.10.10\n")


@pytest.mark.parametrize(("version", "fails_fast"), [("1.12.0", False), ("1.12.1", True)])
def test_the_corefile_asks_only_for_what_is_checked_for_and_what_its_coredns_knows(version, fails_fast):
    for settings in (LocalDNS(), LocalDNS(metrics=False)):
        servers = {"upstreams": ("192.0.2.1",), "cluster_dns": ("10.96.0.10",), "address": "192.0.2.2"}
        text = localdns.corefile(settings, Version.parse(version), **servers)
        named = {line.split()[0] for line in text.splitlines() if line[:4].isspace() and line[4].isalpha()}
        assert named == localdns.plugins(settings)
        assert ("failfast" in text) == fails_fast


def test_a_version_or_a_source_picks_an_image_of_the_release():
    names = {"coredns": "registry.k8s.io/coredns/coredns:v1.13.2", "own": "docker.io/coredns/coredns:1.12.3"}
    images = {key: Image(name=name, content_name="", archive="") for key, name in names.items()}
    release = ReleaseInfo(id=NEW, board=BOARD, images=images)
    assert localdns.image(LocalDNS(), release) == localdns.image(LocalDNS(version="v1.13.2"), release)
    for settings in (LocalDNS(version="v1.12.3"), LocalDNS(source="coredns/coredns:1.12.3")):
        assert localdns.image(settings, release) == images["own"]
    with pytest.raises(Failure, match=r"no image of CoreDNS v1.11.0; add it to image.preload"):
        localdns.image(LocalDNS(version="v1.11.0"), release)


def seen(renewed="2", ready="True", pressure="False", pod=("Running", ""), **more):
    conditions = [{"type": "Ready", "status": ready}, {"type": "DiskPressure", "status": pressure}]
    pods = [{"metadata": {"uid": "1", "namespace": "n", "name": "p"}, "status": {"phase": pod[0], "reason": pod[1]}}]
    view = vitals.view_of({"status": {"conditions": conditions}}, {"spec": {"renewTime": renewed}}, pods)
    return Vitals(**{"kubelet": True, "view": view, "node_dns": True, "pod_dns": True} | more)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"kubelet": False}, "does not come up"),
        ({"view": None}, "API does not answer"),
        ({"ready": "False"}, "not Ready"),
        ({"pressure": "True"}, "under DiskPressure"),
        ({"pod": ("Failed", "OutOfcpu")}, "turned away n/p (OutOfcpu)"),
        ({"node_dns": False}, "node's DNS"),
        ({"pod_dns": False}, "pods' DNS"),
    ],
)
def test_only_what_worked_before_counts_as_broken(state, words):
    def verdict(before):
        return vitals.harm(before, seen(**state)) or vitals.missing(before, seen(**state))

    assert words in verdict(seen("1"))
    assert verdict(seen("1", **state)) is None


def test_a_ready_node_counts_only_once_the_new_kubelet_has_reported():
    assert "has not reported" in vitals.missing(seen("1"), seen("1"))
    assert vitals.harm(seen("1"), seen(pod=("Failed", ""))) is None
