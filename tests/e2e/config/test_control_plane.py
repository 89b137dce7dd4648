"""The control plane's flags, files and certificate names, and the defragmenting of etcd."""

import json
import re

import pytest
import yaml

from support.lab import oidc
from support.lab.client import in_use
from support.lab.cluster import boot_ids, eventually_runs
from support.lab.workstation import ROOT, eventually

pytestmark = pytest.mark.full
MANIFESTS = "cat /etc/kubernetes/manifests/*"
# The server parses it, and then exits.
BAD = {"extraArgs": {"tls-min-version": "NoSuchVersion"}}
PRIVILEGED = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "p"},
    "spec": {"hostPID": True, "containers": [{"name": "c", "image": "none.invalid/none"}]},
}


def from_how_to(cluster, page):
    """Writes the page's file, and returns its `apiServer`."""
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/how-to" / page).read_text())
    server = yaml.safe_load(blocks[1])["config"]["monok8s:cluster"]["apiServer"]
    (cluster.checkout / next(iter(server["files"].values()))).write_text(blocks[0])
    return server


def flags(cluster, device="cp1"):
    return cluster.ssh(device, "pgrep -af '^(etcd|kube-)'").split()


def accepts_name(cluster):
    return not cluster.attempt("kubectl", "get", "--raw=/readyz", "--tls-server-name=k8s.site.test").returncode


def admits(cluster):
    created = cluster.attempt("kubectl", "create", "--dry-run=server", "--filename=-", stdin=json.dumps(PRIVILEGED))
    assert not created.returncode or "violates PodSecurity" in created.stderr
    return not created.returncode


def is_audited(cluster):
    cluster.attempt("kubectl", "get", "secret", "looked-for")
    return '/secrets/looked-for"' in cluster.ssh("cp1", "cat /var/log/pods/*_kube-apiserver-*/*/*.log")


def assert_in_force(cluster):
    assert {"--snapshot-count=5001", "--node-monitor-period=6s", "--bind-address=0.0.0.0"} <= set(flags(cluster))
    assert (accepts_name(cluster), admits(cluster), is_audited(cluster)) == (True, False, True)
    assert cluster.device_status("cp1")["settings"]["drift"] == []


def test_the_settings_need_no_reboot_last_through_an_upgrade_and_a_restore_and_are_undone(lone_cluster):
    cluster = lone_cluster
    booted, before = boot_ids(cluster), flags(cluster)
    assert (accepts_name(cluster), admits(cluster), is_audited(cluster)) == (False, True, False)
    audit, security = (from_how_to(cluster, page) for page in ("keep-an-audit-log.md", "enforce-pod-security.md"))
    given = {
        "certSANs": ["k8s.site.test"],
        "apiServer": {part: audit[part] | security[part] for part in audit},
        "etcd": {"extraArgs": {"snapshot-count": 5001}},
        "controllerManager": {"extraArgs": {"node-monitor-period": "6s"}},
        "scheduler": {"extraArgs": {"bind-address": "0.0.0.0"}},
    }
    cluster.configure(cluster=given)
    preview = cluster.preview()
    assert 'cp1: certSANs: unset to ["k8s.site.test"] (restarts the static pod kube-apiserver, and the' in preview
    cluster.up()
    assert_in_force(cluster)
    assert (boot_ids(cluster), cluster.changes()) == (booted, {})

    cluster.configure(version="1.34.3")
    output = cluster.up()
    assert "restarting" not in output and "by hand" not in output
    eventually_runs(cluster, "v1.34.3", cp1="B")
    assert_in_force(cluster)

    cluster.run("monok8s", "backup", "cluster.backup")
    assert "restarting" not in cluster.logged("monok8s", "restore", "cluster.backup", "--replace")
    eventually_runs(cluster, "v1.34.3", cp1="B")
    assert_in_force(cluster)

    cluster.configure(cluster=dict.fromkeys(given))
    cluster.up()
    assert (accepts_name(cluster), admits(cluster)) == (False, True)
    assert "--bind-address=0.0.0.0" not in flags(cluster)
    assert flags(cluster).count("--bind-address=127.0.0.1") == before.count("--bind-address=127.0.0.1")
    stored = cluster.get("configmap", "kubeadm-config", "--namespace=kube-system")["data"]["ClusterConfiguration"]
    assert re.findall(r"extra[A-Z]\w+|name: \S+|site.test", stored) == ["extraArgs", "name: encryption-provider-config"]
    assert cluster.ssh("cp1", "ls /etc/kubernetes/files") == ""


def test_a_bad_flag_is_refused_or_rolled_back_also_by_a_power_cut(lone_cluster):
    cluster = lone_cluster
    before, running = cluster.ssh("cp1", MANIFESTS), flags(cluster)
    for key, said in (("apiServer", "unknown flag: --no-such"), ("etcd", "flag provided but not defined: -no-such")):
        cluster.configure(cluster={key: {"extraArgs": {"no-such": "1"}}})
        assert re.search(f"refuses its extraArgs: .*{said}", cluster.up(fails=True))
        cluster.configure(cluster={key: None})
    assert flags(cluster) == running

    cluster.configure(cluster={"apiServer": BAD})
    assert re.search(
        r"cp1: the settings were rolled back, since kube-apiserver exits: .*NoSuchV", cluster.up(fails=True)
    )
    assert (cluster.ssh("cp1", MANIFESTS), cluster.api_version()) == (before, "v1.33.4")

    with cluster.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive") as up:
        eventually(lambda: "NoSuchVersion" in cluster.at_console("cp1", MANIFESTS), "the trial has begun")
        cluster.run("monok8s", "lab", "power-off", "cp1")
        cluster.run("monok8s", "lab", "power-on", "cp1")
        assert "cp1: the settings were rolled back, since their trial was cut short" in up.communicate()[0]
    assert cluster.ssh("cp1", MANIFESTS) == before
    eventually_runs(cluster, "v1.33.4", cp1="A")


def test_a_user_logs_in_with_oidc(lone_cluster, tmp_path):
    cluster = lone_cluster
    with oidc.issuing(cluster.ssh("cp1", "echo $SSH_CLIENT").split()[0], tmp_path) as issuer:
        cluster.configure(cluster={"apiServer": from_how_to(cluster, "log-in-with-oidc.md")})
        file = cluster.checkout / "authentication.yaml"
        given = yaml.safe_load(file.read_text())
        given["jwt"][0]["issuer"] |= {"url": issuer.url, "certificateAuthority": issuer.certificate}
        file.write_text(yaml.safe_dump(given))
        cluster.up()
        cluster.run("kubectl", "config", "set-credentials", "zoe", f"--token={issuer.token('zoe', 'admins')}")
        whoami = ("kubectl", "--user=zoe", "auth", "whoami")
        assert "oidc:admins" in eventually(lambda: cluster.attempt(*whoami).stdout, "the token is taken", 60)


def fill(cluster):
    """Writes until etcd refuses."""
    for number in range(200):
        big = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"m{number}", "labels": {"fill": "1"}}}
        made = cluster.attempt(
            "kubectl", "create", "--filename=-", stdin=json.dumps(big | {"data": {"a": "x" * 10**6}})
        )
        if made.returncode:
            return made.stderr
    return ""


def test_defrag_clears_a_full_database_and_its_alarm(lone_cluster):
    cluster = lone_cluster
    cluster.configure(cluster={"etcd": {"extraArgs": {"quota-backend-bytes": 24 << 20}}})
    cluster.up()
    assert "database space exceeded" in fill(cluster)
    assert "monok8s etcd defrag" in cluster.attempt("monok8s", "status").stdout
    cluster.run("kubectl", "delete", "configmaps", "--selector=fill", "--wait=false")
    assert cluster.attempt("kubectl", "create", "configmap", "after").returncode
    sizes = re.search(r"went from (\d+).* to (\d+)", cluster.logged("monok8s", "etcd", "defrag"))
    assert int(sizes[1]) > 20 > 10 > int(sizes[2])
    cluster.run("kubectl", "create", "configmap", "after")
    eventually_runs(cluster, "v1.33.4", cp1="A")


def test_with_three_control_planes_the_api_keeps_answering(ha_cluster):
    cluster, planes = ha_cluster, ("cp1", "cp2", "cp3")
    untouched = flags(cluster, "cp2")
    with in_use(cluster, "a bad flag") as client:
        cluster.configure(cluster={"apiServer": BAD})
        assert re.search(r"cp1: .* rolled back, since kube-apiserver exits: .*NoSuchVersion", cluster.up(fails=True))
        assert flags(cluster, "cp2") == untouched
    with in_use(cluster, "a good flag") as later:
        audit = from_how_to(cluster, "keep-an-audit-log.md")
        cluster.configure(cluster={"apiServer": audit, "certSANs": ["k8s.site.test"]})
        cluster.up()
    with in_use(cluster, "a defrag") as last:
        assert cluster.logged("monok8s", "etcd", "defrag").count("went from") == 3
    # Far less than a restart of the API server takes.
    assert max(each.longest_gap for each in (client, later, last)) < 10
    assert all("--audit-log-path=-" in flags(cluster, plane) for plane in planes)

    cluster.configure(devices={"cp3": {"role": "control-plane", "board": "lab", "generation": 2}})
    assert "restarting" not in cluster.up()
    assert "--audit-log-path=-" in flags(cluster, "cp3")
    assert "k8s.site.test" in cluster.ssh("cp3", "openssl x509 -noout -text -in /etc/kubernetes/pki/apiserver.crt")
