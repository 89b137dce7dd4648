"""A new cluster's safe defaults, the rotation of its keys, and its way back when no backup was fetched."""

import re

import pytest
from msgspec.structs import replace

from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Connection, Host, Stranger
from monok8s_pulumi.workstation import keys
from support import runbook
from support.lab import formed, restores, workload
from support.lab.cluster import boot_ids, eventually_runs
from support.lab.workstation import eventually

pytestmark = pytest.mark.full
VERSION = f"v{formed.VERSION}"


def keep_secret(cluster):
    cluster.run("kubectl", "create", "secret", "generic", "kept", "--from-literal=word=precious")


def key_names(cluster):
    return set(cluster.ssh("cp1", "grep -rhao 'k8s:enc:secretbox:v1:monok8s-[0-9]*' /var/lib/etcd").split())


def test_a_new_cluster_is_safe_by_default_and_its_key_for_secrets_is_rotated(cluster):
    keep_secret(cluster)
    cluster.run("kubectl", "create", "configmap", "open", "--from-literal=word=ordinary")
    assert [restores.holds(cluster, "cp1", word) for word in ("precious", "ordinary")] == [False, True]
    workload.start_service(cluster)
    assert "Seccomp:\t2" in cluster.run("kubectl", "exec", "client", "--", "busybox", "cat", "/proc/1/status")
    for node in cluster.nodes().values():
        address = node["status"]["addresses"][0]["address"]
        check = f"-verify_return_error -verify_ip {address} -CAfile /etc/kubernetes/pki/ca.crt"
        assert "Verification: OK" in cluster.ssh("cp1", f"openssl s_client -connect {address}:10250 {check} </dev/null")

    runbook.follow(cluster, "how-to/change-the-fleet.md", "Rotate the key of the Secrets")
    assert (key_names(cluster), restores.secret_word(cluster)) == ({"k8s:enc:secretbox:v1:monok8s-2"}, b"precious")
    restores.power_cycle(cluster, "cp1")
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert (restores.secret_word(cluster), cluster.changes()) == (b"precious", {})


def test_after_a_rotation_the_old_keys_are_refused_and_an_earlier_backup_restores(cluster):
    keep_secret(cluster)
    cluster.run("monok8s", "backup", "earlier.backup")
    booted, old = boot_ids(cluster), keys.parse(cluster.run("monok8s", "keys", "export").encode(), "it")
    assert "gets the new ones (reloads sshd)" in runbook.follow(
        cluster, "how-to/change-the-fleet.md", "Rotate the keys"
    )
    new = keys.parse(cluster.run("monok8s", "keys", "export").encode(), "it")
    for name, node in cluster.nodes().items():
        host = Host(name=name, address=node["status"]["addresses"][0]["address"])
        assert NodeClient(new, host).status().bootstrapped
        for seed, said in (("access_seed", "does not accept"), ("host_seed", "host key")):
            with pytest.raises(Stranger, match=said):
                Connection(replace(new, **{seed: getattr(old, seed)}), host).run("true")
    assert (boot_ids(cluster), cluster.changes()) == (booted, {})

    cluster.run("kubectl", "delete", "secret", "kept")
    cluster.logged("monok8s", "restore", "earlier.backup", "--replace")
    assert restores.secret_word(cluster) == b"precious"
    cluster.configure(devices={"w1": {"role": "worker", "board": "lab", "generation": 2}})
    cluster.up()
    eventually_runs(cluster, VERSION, cp1="A", w1="A")


def test_the_cluster_comes_back_from_the_workers_copy(cluster):
    keep_secret(cluster)
    cluster.configure(cluster={"backups": {"every": "1m"}})
    cluster.up()
    after = cluster.ssh("cp1", "date -u +%Y%m%dT%H%M%SZ")

    def copied():
        listed = re.search(r"(\S+) +w1 ", cluster.attempt("monok8s", "backup", "--list").stdout)
        return listed and listed[1] > after

    eventually(copied, "w1 has a copy of a later snapshot", 400, interval=5)
    assert cluster.ssh("w1", "head -qn1 /var/lib/monok8s-backups/*") == "age-encryption.org/v1"
    restores.blank(cluster, "cp1")
    (name,) = restores.snapshots(cluster, "scheduled")
    cluster.logged("monok8s", "backup", "--from", name, "copy.backup")
    cluster.logged("monok8s", "restore", "copy.backup")
    cluster.up()
    eventually_runs(cluster, VERSION, cp1="A", w1="A")
    assert restores.secret_word(cluster) == b"precious"
