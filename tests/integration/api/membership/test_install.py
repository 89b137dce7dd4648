"""`ctl create` and the last step of `ctl init`, with the real kubectl, on an API server of their own."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from integration.api import manifests
from integration.api.client import NODES
from integration.api.cluster import Cluster
from integration.api.manifests import V34
from integration.api.servers import Servers
from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.cluster import objects
from monok8s.cluster.rules import installation
from monok8s.kube import kubectl as host_kubectl
from monok8s.kube.api import Api
from monok8s.model import names
from monok8s.model.initreport import InitReport
from monok8s.model.nodeconfig import NodeConfig
from monok8s.upgrade import exclusion
from monok8s.upgrade.controller import Controller

PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
AGENT = f"/apis/apps/v1/namespaces/{names.NAMESPACE}/daemonsets/monok8s-agent"
CONTROLLER = f"/apis/apps/v1/namespaces/{names.NAMESPACE}/deployments/monok8s-controller"
NAMESPACE = f"/api/v1/namespaces/{names.NAMESPACE}"


class Operator:
    def __init__(self, servers, admin):
        self.servers, self.admin, self.file = servers, admin, servers.folder / "kubeconfig"
        self.file.write_text(servers.kubeconfig())

    def _run(self, *command, stdin=""):
        result = subprocess.run([*command, f"--kubeconfig={self.file}"], input=stdin, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    def kubectl(self, *arguments, stdin=""):
        result = self._run("kubectl", *arguments, f"--cache-dir={self.servers.folder}/cache", stdin=stdin)
        assert not result.stderr
        return result.stdout

    def create(self, *arguments, stdin=""):
        return self._run(Path(sys.executable).with_name("ctl"), "create", *arguments, stdin=stdin).stdout

    def apply(self, *texts):
        return self.kubectl("apply", "-f", "-", stdin="---\n".join(texts))

    def boot(self, **config):
        endpoint = self.servers.url.removeprefix("https://")
        objects.apply(SimpleNamespace(config=NodeConfig(api_server_endpoint=endpoint, **config)))

    def pod(self, workload):
        return self.admin.get(workload)["spec"]["template"]["spec"]

    def versions(self):
        listed = self.kubectl(
            "get", f"{objects._KINDS},namespaces", "-A", "-lapp.kubernetes.io/part-of=monok8s", "-ojson"
        )
        return {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in json.loads(listed)["items"]}


@pytest.fixture(scope="module")
def operator(servers, tmp_path_factory):
    """Its first boot has run. `servers` is asked for only since it skips where there are none."""
    own = Servers(tmp_path_factory.mktemp("install"))
    with pytest.MonkeyPatch.context() as patch:
        try:
            own.start()
            with own.client() as admin:
                operator = Operator(own, admin)
                patch.setattr(paths, "ADMIN_CONF", operator.file)
                patch.setattr(host_kubectl, "_COMMON", (f"--cache-dir={own.folder}/cache",))
                patch.setattr(objects, "_TIMEOUT", 0)
                operator.boot()
                operator.kubectl("wait", "--for=condition=Established", "crd", "--all")
                yield operator
        finally:
            own.stop()


def test_neither_a_second_boot_nor_ctl_create_changes_what_the_first_boot_made(operator):
    before = operator.versions()
    assert len(before) == 18
    operator.boot()
    operator.apply(*map(operator.create, ("crds", "agent", "controller")))
    assert operator.versions() == before


@pytest.mark.parametrize(
    "config", [{"cluster_role": "worker"}, {"init_control_plane": False}, {"enable_node_control": False}]
)
def test_other_nodes_call_no_api(config, monkeypatch):
    calls = []
    monkeypatch.setattr(host_kubectl, "as_admin", lambda *arguments: calls.append(arguments))
    objects.apply(SimpleNamespace(config=NodeConfig(**config)))
    assert not calls


def test_a_newer_release_keeps_the_users_choices_and_an_older_one_keeps_off(operator, monkeypatch):
    operator.apply(operator.create("agent", "--image=localhost/own:1", "--image-pull-secret=a,b"))
    operator.apply(json.dumps(manifests.manifest("v1", "Namespace", names.NAMESPACE, metadata={"labels": {"a": "b"}})))
    with monkeypatch.context() as newer:
        newer.setattr(installation, "REVISION", installation.REVISION + 1)
        operator.boot()
    pod, marks = operator.pod(AGENT), operator.admin.get(AGENT)["metadata"]["annotations"]
    assert marks[installation.REVISION_ANNOTATION] == str(installation.REVISION + 1)
    assert (pod["containers"][0]["image"], pod["imagePullSecrets"]) == (
        "localhost/own:1",
        [{"name": "a"}, {"name": "b"}],
    )
    labels = operator.admin.get(NAMESPACE)["metadata"]["labels"]
    assert (labels["a"], labels["pod-security.kubernetes.io/enforce"]) == ("b", "privileged")

    before = operator.versions()
    operator.boot()
    assert operator.versions() == before


def test_objects_with_no_endpoint_apply_over_those_with_one(operator, tmp_path):
    (tmp_path / "empty").touch()
    nowhere = Operator(operator.servers, operator.admin)
    nowhere.file = tmp_path / "empty"
    operator.apply(nowhere.create("agent"), nowhere.create("controller"))
    agent, controller = (
        {v["name"]: v for v in operator.pod(path)["containers"][0]["env"]} for path in (AGENT, CONTROLLER)
    )
    assert ("KUBERNETES_SERVICE_HOST" in agent, agent["MONOK8S_ENDPOINT_FROM_NODE"]["value"]) == (False, "true")
    assert controller["KUBERNETES_SERVICE_HOST"]["valueFrom"]["fieldRef"]["fieldPath"] == "status.hostIP"
    assert "imagePullSecrets" not in operator.pod(AGENT)


def test_sshd_and_the_samples_are_applied_and_deleted(operator):
    made = [operator.create("sshd", "--authorized-keys=-", "--node=cp1", stdin=PUBLIC_KEY)]
    made += map(operator.create, ("config", "osupgrade"))
    before = operator.versions()
    assert operator.apply(*made).count(" created\n") == 4
    assert operator.kubectl("delete", "-f", "-", stdin="---\n".join(made)).count(" deleted") == 4
    assert operator.versions() == before


def test_a_config_as_the_go_monok8s_writes_it_is_accepted(operator):
    texts = "kubernetesVersion nodeName clusterName clusterDomain clusterRole podSubnet serviceSubnet cniPlugin"
    texts += " apiServerAdvertiseAddress apiServerEndpoint containerRuntimeEndpoint bootstrapToken"
    texts += " discoveryTokenCACertHash controlPlaneCertKey"
    network = dict.fromkeys(("hostname", "managementIface", "managementCIDR", "managementGateway"), "")
    blank = dict.fromkeys(texts.split(), "") | {"network": network | {"dnsNameservers": None}, "nodeLabels": None}
    filled = {
        "kubernetesVersion": "v1.35.3",
        "cniPlugin": "default",
        "containerRuntimeEndpoint": "unix:///var/run/crio/crio.sock",
    }
    for name, spec in (("blank", blank), ("filled", blank | filled)):
        metadata = {"creationTimestamp": None}
        config = manifests.manifest(
            names.API_VERSION, "MonoKSConfig", name, "default", metadata=metadata, spec=spec, status={}
        )
        assert operator.apply(yaml.safe_dump(config)).endswith(" created\n")


def test_another_namespace_takes_over_and_upgrades_and_the_first_stands_down(operator, quick, monkeypatch):
    monkeypatch.setattr(exclusion, "_CHECK_EVERY", 0)
    admin, cluster = operator.admin, Cluster(operator.servers, operator.admin)
    ours = f"/apis/{names.API_VERSION}/namespaces/fleet"
    admin.create(manifests.manifest("v1", "Namespace", "fleet"))
    operator.apply(operator.create("agent", "-n", "fleet"), operator.create("controller", "-n", "fleet"))
    operator.boot()
    try:
        left = Controller(
            Api.of_kubeconfig(operator.servers.kubeconfig(cluster.token(manifests.CONTROLLER, "cp1"))), "a"
        )
        almighty = Controller(Api.of_kubeconfig(operator.servers.kubeconfig(), "default"), "b")
        cluster.namespace = "fleet"
        cluster.start("cp1", "w1")
        cluster["cp1"].init_report = InitReport(phase="Succeeded")
        admin.create(manifests.manifest("v1", "ServiceAccount", "default", "fleet"))
        # A user's pod in the same namespace is drained, and ours are not.
        web = manifests.pod("web", "cp1")
        web = admin.create(web | {"metadata": web["metadata"] | {"namespace": "fleet"}})
        upgrade = cluster.upgrade(namespace="fleet")
        cluster.until(lambda: "deletionTimestamp" in admin.get(web)["metadata"])
        for rival, namespace in ((left, names.NAMESPACE), (almighty, "default")):
            with pytest.raises(Failure, match=f"this controller does nothing, .* does not name {namespace} "):
                rival.turn()
        assert admin.list(NODES)["cp1"]["spec"]["unschedulable"]
        admin.delete(web)
        cluster.says("Succeeded", "Complete", upgrade)
        assert cluster.boots() == {"cp1": [V34], "w1": [V34]}
        assert admin.get(f"{ours}/monoksconfigs/cp1")["status"]["phase"] == "Succeeded"
        assert not [
            pod
            for pod in admin.list("/api/v1/namespaces/fleet/pods").values()
            if "deletionTimestamp" in pod["metadata"]
        ]
    finally:
        cluster.close()

    # With those two gone, a boot puts the default ones back to work.
    for path in (AGENT, CONTROLLER):
        admin.delete(path.replace(names.NAMESPACE, "fleet"))
    operator.boot()
    binding = admin.get("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/monok8s-agent")
    assert [subject["namespace"] for subject in binding["subjects"]] == [names.NAMESPACE]
