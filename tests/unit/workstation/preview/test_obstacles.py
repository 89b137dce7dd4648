"""What the preview finds in a running cluster before an upgrade."""

from types import SimpleNamespace

import pytest
import yaml

from monok8s.base.errors import Failure, Unreachable
from monok8s.model import minors, names
from monok8s.model.versions import ReleaseId, Version
from monok8s.upgrade.rules.plan import plan
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.preview import obstacles
from unit.workstation.fakes import KEYS, node

USED = (
    'apiserver_requested_deprecated_apis{group="admissionregistration.k8s.io",removed_release="1.34",'
    'resource="validatingadmissionpolicies",subresource="",version="v1beta1"} 1\n'
)
GIB = 1 << 20


@pytest.fixture
def live(monkeypatch):
    """Three control planes and a worker. Sizes are in KiB."""
    live = SimpleNamespace(kubeadm={}, proxy=None, metrics={}, free={}, silent=(), version="1.33.4")

    def run(self, *command):
        name = self.host.name
        if name in live.silent:
            raise Unreachable(f"{name} does not answer")
        if command[0] == "kubectl":
            assert f"--server=https://{self.host.address}:6443" in command
            return f"# TYPE other gauge\nother 1\n{live.metrics.get(name, '')}".encode()
        free = live.free.get(name, 10 * GIB)
        table = f"Filesystem 1024-blocks Used Available\nroot {GIB} {GIB} 0 100% /\ndata {20 * GIB} 1 {free} 1% /data\n"
        return {"df": table, "du": f"{GIB // 2}\t/var/lib/etcd/.\n"}[command[0]].encode()

    def get(_, name):
        key, document = ("config.conf", live.proxy) if name == "kube-proxy" else ("ClusterConfiguration", live.kubeadm)
        return None if document is None else {"data": {key: yaml.safe_dump(document)}}

    def find(version, paused=False):
        nodes = [
            node(name, f"v{live.version}+00000000", address=f"127.0.0.{n}", ready=True, labels=labels)
            for n, name in enumerate(("cp1", "cp2", "cp3", "w1"), 1)
            for labels in [{} if name == "w1" else {names.CONTROL_PLANE_LABEL: ""}]
        ]
        available = [ReleaseId(minor.patch, "b" * 8) for minor in minors.ALL]
        upgrades = plan(nodes, [n.name for n in nodes], ReleaseId(Version.parse(version), "b" * 8), available)
        return obstacles.find(SimpleNamespace(get=get, items=lambda _: []), KEYS, upgrades, nodes, paused=paused)

    monkeypatch.setattr(Connection, "run", run)
    live.find = find
    return live


def flag(name, value=""):
    return {"extraArgs": [{"name": name, "value": value}]}


def test_an_api_that_only_one_api_server_has_served_is_refused_until_the_rollout_is_paused(live):
    assert live.find("1.35.3") == []
    live.metrics["cp3"] = USED
    assert live.find("1.33.6") == []
    with pytest.raises(Failure, match=r"1\.34 removes the API \S+/v1beta1 validating.* `monok8s reboot cp3`"):
        live.find("1.35.3")
    (warning,) = live.find("1.34.3", paused=True)
    assert "has used on cp3" in warning


@pytest.mark.parametrize(
    ("kubeadm", "proxy", "words"),
    [
        ({"apiServer": flag("cloud-config")}, None, "1.33 removes the flag --cloud-config, .* kube-apiserver"),
        ({"etcd": {"local": flag("enable-v2")}}, None, "1.34 removes the flag --enable-v2, which is set for etcd"),
        ({"scheduler": flag("feature-gates", "PodIndexLabel=true")}, None, "1.35 removes .* for kube-scheduler"),
        ({"controllerManager": flag("feature-gates", "JobSuccessPolicy=false")}, None, "1.33 locks .* set to false"),
        ({"featureGates": {"EtcdLearnerMode": True}}, None, "1.33 removes .* for kubeadm. .* kubeadm-config`"),
        ({}, {"featureGates": {"LoadBalancerIPMode": True}}, "1.35 removes .* configmap kube-proxy`"),
    ],
)
def test_a_setting_is_refused_for_any_minor_on_the_way(live, kubeadm, proxy, words):
    live.version, live.kubeadm, live.proxy = "1.32.1", kubeadm, proxy
    assert live.find("1.32.3") == []
    with pytest.raises(Failure, match=words):
        live.find("1.35.3")


def test_a_flag_that_another_program_has_lost_is_taken(live):
    live.version, live.kubeadm = "1.32.3", {"controllerManager": flag("cloud-provider", "external")}
    assert live.find("1.35.3") == []


def test_a_control_plane_also_needs_room_for_etcd_twice(live):
    live.free = {"cp1": 5 * GIB, "cp2": 5 * GIB - 1, "w1": 4 * GIB}
    (warning,) = live.find("1.34.3")
    assert warning.startswith("cp2 has 5119 MiB free on its data partition, and its upgrade needs about 5120.")


def test_a_check_that_gets_no_answer_warns_and_the_others_still_run(live):
    live.silent, live.kubeadm, live.free = ["cp1"], {"scheduler": {"extraArgs": "--v=3"}}, {"w1": 0}
    short, apis, settings, space = live.find("1.34.3")
    assert short.startswith("w1 has 0 MiB free")
    assert apis == "the preview could not check the APIs that are used on cp1, since cp1 does not answer"
    assert "kubeadm-config is not valid" in settings and "free space of cp1" in space
