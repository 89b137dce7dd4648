"""The keys for the host and the control plane: their mistakes, and what each node is given."""

import json

import pytest

from monok8s_pulumi.config import ConfigError, parse_config
from monok8s_pulumi.config.checks import stray
from monok8s_pulumi.resources.nodesettings import settings_of

LOGIN = {"username": "u", "password": "hunter2"}
TEXT = {"content": "x"}


def parse(cluster=None, w1=None, secret=None, **top):
    devices = {"cp1": {"role": "control-plane", "board": "lab"}, "w1": {"role": "worker", "board": "lab", **(w1 or {})}}
    values = {"devices": devices, "cluster": cluster or {}, **top}
    raw = {"version": "1.37.3"} | {key: json.dumps(value) for key, value in values.items()}
    return parse_config(raw, secret=list(top) if secret is None else secret)


def mistake(*arguments, **keywords):
    with pytest.raises(ConfigError) as raised:
        parse(*arguments, **keywords)
    (found,) = raised.value.mistakes
    assert "hunter2" not in str(found)
    return str(found)


def host_file(name, entry=TEXT):
    return {"host": {"files": {name: entry}}}


def server_flag(name, value):
    return {"apiServer": {"extraArgs": {name: value}}}


@pytest.mark.parametrize(
    ("cluster", "said"),
    [
        (host_file("/var/x"), 'host.files["/var/x"]: is not a file\'s path in /etc; write it as in /etc/motd'),
        (host_file("/etc/../usr/x"), "is not a file's path in /etc"),
        (host_file("/etc/ssh/sshd_config"), "could keep the next boot or login from working, in both slots; bring"),
        (host_file("/etc/ssl"), "is monok8s's own; use host.caCertificates"),
        (host_file("/etc/sysctl.d/a.conf"), "; use host.sysctls"),
        (host_file("/etc/a", "./absent"), 'host.files["/etc/a"]: "./absent" is no file; give a file\'s path'),
        (host_file("/etc/a", "/dev/zero"), "is no file"),
        (host_file("/etc/a", "big"), "is larger than 256 KiB"),
        (host_file("/etc/a", "binary"), "is not text; save it as UTF-8"),
        (host_file("/etc/a", "one\ntwo"), "write `content:` before the text"),
        (host_file("/etc/a", TEXT | {"mode": 420}), 'mode: is not a mode in quotes; write it as in "0644"'),
        (host_file("/etc/a", {"content": "-----BEGIN PRIVATE KEY-----\nhunter2"}), "is a private key; keep it"),
        ({"host": {"files": {"/etc/a": TEXT, "/etc/a/b": TEXT}}}, "is also the directory of another file"),
        ({"host": {"files": {f"/etc/{n}": "large" for n in range(9)}}}, "takes a node's files past 1 MiB"),
        ({"host": {"kernelModules": ["nfs debug=1"]}}, "host.kernelModules[0]: is not a module's name"),
        ({"host": {"caCertificates": ["large"]}}, "host.caCertificates[0]: is not whole certificates in PEM form"),
        ({"host": {"caCertificates": ["-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----"]}}, "PEM form"),
        ({"host": {"services": {"a": {"command": "sleep 1"}}}}, "a.command: is not a list that starts with"),
        ({"host": {"services": {"a": {"command": []}}}}, "a.command: is"),
        ({"host": {"services": {"a; b": {"command": ["/x"]}}}}, "is not a name of small letters"),
        ({"host": {"services": {"a": {"command": ["/x"], "restartOn": ["/etc/b"]}}}}, "[0]: is not in host.files"),
        ({"registries": {"https://r.test": {"ca": "x"}}}, "is not a registry; write its host with no scheme"),
        ({"registries": {"r.test": {}}}, 'registries["r.test"]: sets nothing; give it mirrors or ca'),
        ({"registries": {"r.test": {"mirrors": ["m.test"]}}}, "mirrors[0]: is not an http or https URL"),
        ({"registries": {"r.test": {"mirrors": ["https://u:hunter2@m"]}}}, "move that to registryCredentials"),
        ({"proxy": {"http": "http://u:hunter2@p"}}, "proxy.http: has a login, which would be stored in the clear"),
        ({"proxy": {"https": "http://p:99999"}}, "proxy.https: is not an http or https URL"),
        ({"proxy": {"noProxy": [".test"]}}, "proxy: is of no use without a proxy's URL"),
        ({"searchDomains": ["a b"]}, "searchDomains[0]: is not a DNS domain; write it as in home.example"),
        ({"certSANs": ["k8s.test:6443"]}, "certSANs[0]: is not a host name or an address"),
        ({"certSANs": ["10.0.0.256"]}, "certSANs[0]: is not a host name or an address"),
        (server_flag("--etcd_servers", "x"), "apiServer.extraArgs.etcd-servers: is monok8s's own; remove it"),
        (server_flag("v=2", ""), "is not a flag's name"),
        (server_flag("enable-admission-plugins", "AlwaysPullImages"), "; add NodeRestriction"),
        (server_flag("encryption-provider-config", "/x"), "could not be rolled back"),
        (server_flag("audit-log-path", "/var/log/a"), "would be lost with its container"),
        (server_flag("audit-policy-file", "/etc/kubernetes/files/a"), "names a, which is not in apiServer.files"),
        (server_flag("feature-gates", "SidecarContainers=true"), "SidecarContainers, which v1.37.3 lacks"),
        ({"etcd": {"extraArgs": {"force-new-cluster": True}}}, "is monok8s's own"),
        ({"etcd": {"extraArgs": {"discovery-proxy": "x"}}}, "is monok8s's own"),
        ({"etcd": {"extraArgs": {"experimental-snapshot-catchup-entries": 1}}}, "is no flag of etcd in v1.37.3"),
        ({"scheduler": {"extraArg": {}}}, "scheduler.extraArg: is not a known field; did you mean extraArgs?"),
        ({"controllerManager": {"files": {"../a": TEXT}}}, "is not a file's name with no directory"),
        ({"apiServer": {"files": {"a": TEXT}}, "scheduler": {"files": {"a": "large"}}}, "is the name of another file"),
    ],
)
def test_a_wrong_value_is_one_mistake_with_its_key_its_cause_and_its_fix(cluster, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in (("big", b"x" * 300_000), ("large", b"x" * 200_000), ("binary", b"0\x82\0")):
        (tmp_path / name).write_bytes(content)
    found = mistake(cluster)
    assert found.startswith(f"cluster.{next(reversed(cluster))}") and said in found


def test_a_devices_mistake_names_the_device():
    assert mistake(w1=host_file("/etc/a", "./absent")).startswith('devices.w1.host.files["/etc/a"]: ')
    service = {"services": {"a": {"command": ["/x"], "restartOn": ["/etc/b"]}}}
    assert mistake(w1={"host": service}).startswith("devices.w1.host.services.a.restartOn[0]: ")
    parse(host_file("/etc/b"), w1={"host": service})


def test_logins_must_be_secret_whole_and_of_use():
    assert "is not marked secret" in mistake(registryCredentials={"r.test": LOGIN}, secret=[])
    assert mistake(registryCredentials={"r.test": {"password": "hunter2"}}).endswith(".username: is missing; set it")
    assert "is of no use without a proxy" in mistake(proxyCredentials=LOGIN)
    parse(w1={"proxy": {"http": "http://p.test"}}, proxyCredentials=LOGIN)


def test_a_devices_keys_go_over_the_clusters_and_only_a_control_plane_gets_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "motd").write_text("all")
    host = {"files": {"/etc/motd": "./motd", "/etc/issue": "./motd"}, "sysctls": {"vm.a": 1}}
    cluster = {"host": host, "searchDomains": ["a.test"], "certSANs": "K8s.test", **server_flag("v", 2)}
    config = parse(cluster, w1=host_file("/etc/motd") | {"searchDomains": ["b.test"]})
    plane, worker = (settings_of(config.cluster, device) for device in config.devices.values())
    assert (plane.cert_sans, plane.api_server) == (("k8s.test",), {"extraArgs": {"v": "2"}})
    assert worker.host == {"files": {"/etc/motd": TEXT, "/etc/issue": {"content": "all"}}, "sysctls": {"vm.a": "1"}}
    assert (list(worker.public), worker.search_domains) == (["host", "searchDomains"], ("b.test",))


def test_a_path_that_pulumi_has_split_at_a_registrys_port_is_not_ignored():
    names = ['registryCredentials["r.test:5000"]', 'cluster.registries["r.test:5000"]', 'other["a:b"]']
    assert [found.fix for found in stray.of_another_project(names, "monok8s")] == [
        "remove it from the stack's file, and edit cluster there",
        "remove it from the stack's file, and run `pulumi config set --secret registryCredentials < FILE`",
    ]
