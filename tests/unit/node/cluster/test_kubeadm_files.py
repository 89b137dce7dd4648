import pytest

from monok8s.cluster.rules import kubeadm
from monok8s.cluster.rules.membership import Enrolment
from monok8s.model.board import Board
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.release import Image, ReleaseInfo

NETWORK = Network(hostname="n1", management_cidr="10.1.0.5/24")


def release(version="1.34.3", etcd="3.6.5-0", shared_kernel=False):
    tags = {"etcd": etcd, "coredns": "v1.12.1"}
    return ReleaseInfo(
        id=f"v{version}+00000000",
        board=Board(name="b", architecture="amd64", disk="", interface="", shared_kernel=shared_kernel),
        images={name: Image(name=f"host:5000/{name}:{tag}", content_name="", archive="") for name, tag in tags.items()},
    )


def test_a_new_cluster_gets_an_endpoint_and_the_releases_own_images():
    init, cluster, _, _ = kubeadm.init_documents(NodeConfig(network=NETWORK, subject_alt_names=("api",)), release())
    assert (init["nodeRegistration"]["name"], init["nodeRegistration"]["taints"]) == ("n1", [])
    assert (cluster["controlPlaneEndpoint"], cluster["kubernetesVersion"]) == ("10.1.0.5:6443", "v1.34.3")
    assert cluster["apiServer"]["certSANs"] == ["10.1.0.5", "api"]
    assert (cluster["etcd"], cluster["dns"]) == ({"local": {"imageTag": "3.6.5-0"}}, {"imageTag": "v1.12.1"})


@pytest.mark.parametrize(("shared", "conntrack"), [(False, None), (True, {"maxPerCore": 0})])
def test_kube_proxy_leaves_a_shared_kernels_conntrack_alone(shared, conntrack):
    assert kubeadm.init_documents(NodeConfig(), release(shared_kernel=shared))[-1].get("conntrack") == conntrack


def test_kube_proxys_mode_is_named():
    assert kubeadm.init_documents(NodeConfig(), release())[-1]["mode"] == "iptables"


def test_a_worker_pins_the_ca_and_joins_tainted():
    config = NodeConfig(cluster_role="worker", api_server_endpoint="cp:6443", node_taints=("a/b=c:NoExecute",))
    [join] = kubeadm.join_documents(config, release(), Enrolment(token="t", ca_cert_hash="sha256:0"))
    token = {"apiServerEndpoint": "cp:6443", "token": "t", "caCertHashes": ["sha256:0"]}
    assert join["discovery"] == {"bootstrapToken": token}
    assert join["nodeRegistration"]["taints"] == [
        {"key": "a/b", "value": "c", "effect": "NoExecute"},
        {"key": "monok8s/bootstrap", "value": "", "effect": "NoSchedule"},
    ]


@pytest.mark.parametrize(
    ("running", "shipped", "expected"),
    [
        ("3.5.21-0", "3.6.5-0", "3.6.5-0"),
        ("3.6.5-0", "3.5.21-0", "3.6.5-0"),
        ("3.6.5-0", "3.6.4", "3.6.4"),
        ("3.10.0", "3.9.0", "3.10.0"),
    ],
)
def test_a_release_never_lowers_etcds_minor_and_keeps_other_settings(running, shipped, expected):
    before = {"clusterName": "c", "etcd": {"local": {"dataDir": "/d", "imageTag": "0.0.0"}}}
    after = kubeadm.with_release(before, release(etcd=shipped), running)
    assert (after["clusterName"], after["etcd"]) == ("c", {"local": {"dataDir": "/d", "imageTag": expected}})


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.33.4", ["--cloud-config=c", "--pod-infra-container-image=p", "--node-labels=a=b,c=d"]),
        ("1.34.0", ["--pod-infra-container-image=p", "--node-labels=a=b,c=d"]),
        ("1.35.0", ["--node-labels=a=b,c=d"]),
    ],
)
def test_a_kubelet_gets_no_flag_that_it_has_dropped(version, expected):
    text = 'KUBELET_KUBEADM_ARGS="--cloud-config=c --pod-infra-container-image=p --node-labels=a=b,c=d"\n'
    assert kubeadm.kubelet_flags(text, release(version)) == expected


def test_a_worker_joins_without_the_taint_where_nobody_would_take_it_off():
    [join] = kubeadm.join_documents(NodeConfig(cluster_role="worker"), release(), Enrolment(untainted=True))
    assert join["nodeRegistration"]["taints"] == []
