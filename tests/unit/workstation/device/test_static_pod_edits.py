"""The search for edited static pods, with the real kubeadm. A local shell takes the place of SSH."""

import os
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest
import yaml

import tools.testing.servers
from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.device import staticpods
from monok8s_pulumi.resources import losses
from unit.workstation.fakes import KEYS, NEW, node

NODE, VERSION = node("cp1", address="192.0.2.10"), Version.parse("1.34.3")
CLUSTER = {
    "apiVersion": "kubeadm.k8s.io/v1beta4",
    "kind": "ClusterConfiguration",
    "kubernetesVersion": "v1.34.3",
    "scheduler": {"extraArgs": [{"name": "v", "value": "2"}]},
}


class Shell:
    def __init__(self, **variables):
        self.ssh = self
        programs = tools.testing.servers.program("kubeadm").parent
        self.environment = {"PATH": f"{programs}{os.pathsep}{os.defpath}"} | variables

    def run(self, *command, then=()):
        return subprocess.run(command, input=b"".join(then), env=self.environment, stdout=-1, check=True).stdout


@pytest.fixture
def manifests(tmp_path):
    if not tools.testing.servers.are_pinned():
        pytest.skip("tools/conda-pins.json has no kubeadm for this processor")
    own = {"apiVersion": CLUSTER["apiVersion"], "kind": "InitConfiguration"}
    own |= {"localAPIEndpoint": {"advertiseAddress": NODE.address}}
    own |= {"nodeRegistration": {"name": "cp1", "criSocket": "unix:///run/containerd/containerd.sock"}}
    (tmp_path / "config").write_text(yaml.safe_dump_all([own, CLUSTER]))
    for phase in (("control-plane", "all"), ("etcd", "local")):
        command = ("kubeadm", "init", "phase", *phase, "--dry-run", f"--config={tmp_path / 'config'}")
        Shell(KUBEADM_INIT_DRYRUN_DIR=str(tmp_path)).run(*command)
    return tmp_path


def edit(folder, component, *words, mount=None):
    (file,) = folder.rglob(f"{component}.yaml")
    (container,) = (pod := yaml.safe_load(file.read_text()))["spec"]["containers"]
    container["command"] += words
    container["volumeMounts"] += [{"name": "own", "mountPath": mount}] if mount else []
    file.write_text(yaml.safe_dump(pod))


def test_only_what_kubeadm_would_not_write_is_named_and_never_with_its_value(manifests):
    edit(manifests, "etcd", "--initial-cluster-state=existing", "--initial-cluster=cp2=https://192.0.2.11:2380")
    ahead = CLUSTER | {"kubernetesVersion": "v1.35.0", "etcd": {"local": {"imageTag": "3.5.21-0"}}}
    assert staticpods.edits(Shell(), NODE, VERSION, ahead, manifests) == {}

    edit(manifests, "kube-apiserver", "--oidc-client-id", "secret", "--authorization-mode=AlwaysAllow", mount="/audit")
    edit(manifests, "etcd", "--quota-backend-bytes=8589934592")
    assert staticpods.edits(Shell(), NODE, VERSION, CLUSTER, manifests) == {
        "etcd": ["--quota-backend-bytes"],
        "kube-apiserver": ["--authorization-mode", "--oidc-client-id", "the mount /audit"],
    }


def test_the_preview_warns_only_of_a_node_with_edits_and_names_them(manifests, monkeypatch):
    api, warned = SimpleNamespace(get=lambda *_: {"data": {"ClusterConfiguration": yaml.safe_dump(CLUSTER)}}), []
    monkeypatch.setattr(losses, "NodeClient", lambda *_: Shell())
    monkeypatch.setattr(staticpods, "edits", partial(staticpods.edits, directory=manifests))
    monkeypatch.setattr(losses.pulumi.log, "warn", lambda message, _: warned.append(message))
    planes = [node("cp1", NEW, address=NODE.address)]
    losses.warn_of_static_pod_edits(api, KEYS, planes, None)
    assert warned == []
    edit(manifests, "kube-scheduler", "--profiling=false")
    losses.warn_of_static_pod_edits(api, KEYS, planes, None)
    assert len(warned) == 1 and "static pods of cp1" in warned[0] and "(kube-scheduler: --profiling)" in warned[0]


def test_a_manifest_that_is_no_pod_is_not_quoted(manifests):
    next(manifests.rglob("etcd.yaml")).write_text("secret: [")
    with pytest.raises(Failure, match=r"^a static pod's manifest is not a Pod in YAML$"):
        staticpods.edits(Shell(), NODE, VERSION, CLUSTER, manifests)
