import json

import pytest

from monok8s.config.rules import featuregates, kubeletfields, localdns, settings
from monok8s.config.rules.localdns import LocalDNS
from monok8s.model import minors
from monok8s_pulumi.config import parse_config
from monok8s_pulumi.config.nodesettings import read_secrets
from monok8s_pulumi.resources.nodesettings import settings_of
from monok8s_pulumi.workstation import sources
from unit.workstation.config.test_parse import raw, refusal

SECRETS = "credentialProviderSecrets"
PROVIDER = {"name": "login", "matchImages": ["*.example.com:5000/team"]}


def settings_for(device, changes):
    config = parse_config(raw(changes))
    return settings_of(config.cluster, config.devices[device])


def test_a_stack_without_the_keys_has_no_settings():
    assert settings_for("w1", {}).digest == ""
    assert settings_for("w1", {"cluster.localDNS": "no", "cluster.kubelet": {}}).digest == ""


def test_a_devices_fields_go_over_the_clusters():
    changes = {
        "cluster.kubelet": {"maxPods": 60, "systemReserved": {"cpu": 0.5, "memory": "1Gi"}, "tlsCipherSuites": ["a"]},
        "devices.w1.kubelet": {"maxPods": "30", "systemReserved": {"memory": "2Gi"}, "tlsCipherSuites": "b"},
    }
    assert settings_for("w1", changes).kubelet == {
        "maxPods": 30,
        "systemReserved": {"cpu": "0.5", "memory": "2Gi"},
        "tlsCipherSuites": ["b"],
    }
    assert settings_for("cp1", changes).kubelet["maxPods"] == 60


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, LocalDNS()),
        ("Yes", LocalDNS()),
        ({}, LocalDNS()),
        (
            {"cpuLimit": 1, "metrics": "off", "version": "1.12.3"},
            LocalDNS(cpu_limit="1", metrics=False, version="v1.12.3"),
        ),
    ],
)
def test_local_dns_is_a_switch_or_a_map(value, expected):
    assert settings_for("w1", {"cluster.localDNS": value}).local_dns == expected


@pytest.mark.parametrize("field", kubeletfields.OWNED)
def test_an_owned_field_is_refused_by_name(field):
    (mistake,) = refusal(raw({"devices.w1.kubelet": {field: "x"}})).mistakes
    assert (mistake.path, mistake.cause) == (f"devices.w1.kubelet.{field}", "is monok8s's own to set")


@pytest.mark.parametrize(
    ("key", "value", "path", "words"),
    [
        ("kubelet", {"max_pods": 1}, ".max_pods", "did you mean maxPods?"),
        ("kubelet", {"maxPods": "many"}, ".maxPods", "is not a whole number"),
        ("kubelet", {"maxPods": True}, ".maxPods", "is not a whole number"),
        ("kubelet", {"syncFrequency": 30}, ".syncFrequency", "30s"),
        ("kubelet", {"logging": {"verbosty": 2}}, ".logging.verbosty", "did you mean verbosity?"),
        ("kubelet", {"evictionHard": {"memory.available": "1 GB"}}, '.evictionHard["memory.available"]', "200Mi"),
        ("kubelet", {"evictionHard": {"memory": {"available": "1Gi"}}}, ".evictionHard.memory", "memory.available"),
        ("kubelet", {"featureGates": {"A": 3}}, ".featureGates.A", "true or false"),
        ("kubelet", {"\x1b[2J": 1}, '["\\x1b[2J"]', "is not a known field"),
        ("kubelet", ["maxPods"], "", "is not a map"),
        ("kubelet", {f"k{n}": 1 for n in range(201)}, "", "at most 200"),
        ("localDNS", "maybe", "", "neither a boolean nor a map"),
        ("localDNS", {"memoryLimit": "128m"}, ".memoryLimit", "16Mi to 64Gi"),
        ("localDNS", {"upstreams": ["127.0.0.53"]}, ".upstreams[0]", "loopback"),
        ("localDNS", {"upstreams": ["192.0.2.1 }"]}, ".upstreams[0]", "no name server's address"),
        ("localDNS", {"version": 1.12}, ".version", "1.12.3"),
        ("localDNS", {"source": "https://example.com/coredns"}, ".source", "preloaded image"),
        ("credentialProviders", [{"name": "a"}], "[0].matchImages", "is missing"),
        ("credentialProviders", [PROVIDER | {"name": "../sh"}], "[0].name", "file name"),
        ("credentialProviders", [PROVIDER | {"matchImages": "https://a"}], "[0].matchImages[0]", "no scheme"),
        ("credentialProviders", [PROVIDER, PROVIDER], "[1].name", "earlier provider"),
        ("credentialProviderDir", "bin", "", "absolute path"),
    ],
)
def test_one_bad_value_is_one_mistake_at_its_key(key, value, path, words):
    (mistake,) = refusal(raw({f"cluster.{key}": value})).mistakes
    assert mistake.path == f"cluster.{key}{path}"
    assert words in str(mistake)


@pytest.mark.parametrize(
    ("field", "value", "lacks", "has"),
    [
        ("mergeDefaultEvictionSettings", True, "1.32.3", "1.33.4"),
        ("tlsCurvePreferences", [29], "1.35.12", "1.36.0"),
        ("defaultPodSysctls", {"net.ipv4.ip_forward": "1"}, "1.36.8", "1.37.0"),
    ],
)
def test_a_field_that_the_version_lacks_is_refused(field, value, lacks, has):
    changes = {"cluster.kubelet": {field: value}}
    assert settings_for("w1", changes | {"version": has}).kubelet[field] == value
    (mistake,) = refusal(raw(changes | {"version": lacks})).mistakes
    assert f"cluster.kubelet.{field}: is unknown to the kubelet of v{lacks}" in str(mistake)


@pytest.mark.parametrize(
    ("version", "gate", "value", "words"),
    [
        ("1.34.3", "DevicePluginCDIDevices", True, "is unknown to the kubelet of v1.34.3"),
        ("1.33.4", "DevicePluginCDIDevices", False, "is locked to true"),
        ("1.33.4", "EnvFiles", True, "until the nodes run 1.34"),
        ("1.33.4", "memoryQos", True, "did you mean MemoryQoS?"),
    ],
)
def test_a_feature_gate_that_would_end_the_kubelet_is_refused(version, gate, value, words):
    gates = {gate: value, "AllBeta": True, "SidecarContainers": True}
    (mistake,) = refusal(raw({"version": version, "devices.w1.kubelet": {"featureGates": gates}})).mistakes
    assert mistake.path == f"devices.w1.kubelet.featureGates.{gate}"
    assert words in str(mistake)


def test_every_minor_has_its_feature_gates():
    assert all(featuregates.known(version) for version in (minor.patch for minor in minors.ALL))


def test_a_grace_that_no_shutdown_waits_for_is_refused():
    assert settings_for("w1", {"cluster.kubelet": {"shutdownGracePeriod": "10m"}}).kubelet
    (mistake,) = refusal(raw({"cluster.kubelet": {"shutdownGracePeriod": "10m1s"}})).mistakes
    assert mistake.path == "cluster.kubelet.shutdownGracePeriod"


@pytest.mark.parametrize("text", ['{"login": {"PASSWORD": "007"}}', "login:\r\n  PASSWORD: 007\r\n"])
def test_secrets_are_an_object_or_yaml(text):
    parse_config(raw({"cluster.credentialProviders": [PROVIDER], SECRETS: text}), secret=[SECRETS])
    assert read_secrets(SECRETS, text) == {"login": {"PASSWORD": "007"}}


@pytest.mark.parametrize(
    ("value", "secret", "words"),
    [
        ({"login": {"PASSWORD": "hunter2"}}, [], "is not marked secret"),
        ({"other": {"PASSWORD": "hunter2"}}, [SECRETS], "is the name of no credential provider"),
        ({"login": "hunter2"}, [SECRETS], "is not a map"),
        ("{hunter2", [SECRETS], "is not YAML or JSON"),
    ],
)
def test_a_mistake_in_the_secrets_does_not_show_them(value, secret, words):
    (mistake,) = refusal(raw({"cluster.credentialProviders": [PROVIDER], SECRETS: value}), secret=secret).mistakes
    assert words in str(mistake)
    assert "hunter2" not in json.dumps(mistake)


def test_the_page_names_every_field():
    page = (sources.ROOT / "docs/reference/node-settings.md").read_text()
    fields = [*kubeletfields.OWNED, *localdns.FIELDS, *settings.PROVIDER_FIELDS]
    assert [field for field in fields if f"`{field}`" not in page] == []
