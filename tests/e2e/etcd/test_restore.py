"""A backup and a restore of one control plane. test_restore_faults.py has what can go wrong."""

import json

import yaml

from support import runbook
from support.lab import formed, restores
from support.lab.cluster import eventually_runs
from support.lab.workstation import alarms

CONFIGURATION = ("configmap", "kubeadm-config", "--namespace=kube-system")
VERBOSE = {"extraArgs": [{"name": "v", "value": "3"}]}


def configuration(workstation):
    return yaml.safe_load(workstation.get(*CONFIGURATION)["data"]["ClusterConfiguration"])


def test_a_restore_brings_back_encrypted_secrets_and_kubeadms_configuration(lone_cluster):
    workstation = lone_cluster
    edited = {"ClusterConfiguration": yaml.safe_dump(configuration(workstation) | {"scheduler": VERBOSE})}
    workstation.run("kubectl", "patch", *CONFIGURATION, "--type=merge", f"--patch={json.dumps({'data': edited})}")
    restores.encrypt_a_secret(workstation, "cp1")
    restores.write(workstation, "before")
    runbook.follow(workstation, "how-to/back-up-and-restore.md", "Fetch a backup")
    revision = restores.write(workstation, "after")

    assert "add --replace" in workstation.logged("monok8s", "restore", "cluster.backup", fails=True)
    assert alarms(runbook.follow(workstation, "how-to/back-up-and-restore.md", "Go back to an earlier day")) == []

    eventually_runs(workstation, f"v{formed.VERSION}", cp1="A")
    assert (restores.written(workstation), restores.secret_word(workstation)) == ({"before"}, b"precious")
    assert configuration(workstation)["scheduler"] == VERBOSE
    assert "--v=3" in workstation.ssh("cp1", "cat /etc/kubernetes/manifests/kube-scheduler.yaml")
    assert restores.write(workstation, "restored") > revision
    assert len(restores.snapshots(workstation, "restore")) == 1
