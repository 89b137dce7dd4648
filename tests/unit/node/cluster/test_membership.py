import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.cluster.rules.membership import Action, Membership, classify, require_version
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.versions import Version

WORKER = NodeConfig(cluster_role="worker")
WAITING = NodeConfig(init_control_plane=False)
INVITED = {
    "bootstrap_token": "abcdef.0123456789abcdef",
    "api_server_endpoint": "cp:6443",
    "discovery_token_ca_cert_hash": "sha256:" + "0" * 64,
}
FORMED = Membership(role="control-plane", kubeadm_release="v1.33.4+00000000")


@pytest.mark.parametrize(
    ("config", "enrolled", "expected"),
    [
        (NodeConfig(), False, Action.INIT),
        (WAITING, False, Action.WAIT),
        (WAITING, True, Action.INIT),
        (WORKER, False, Action.WAIT),
        (WORKER, True, Action.JOIN),
        (replace(WORKER, **INVITED), False, Action.JOIN),
        (replace(WAITING, **INVITED, control_plane_cert_key="0" * 64), False, Action.JOIN),
        (NodeConfig(**INVITED), False, Action.INIT),
    ],
)
def test_a_fresh_node_and_our_own_unfinished_attempt_start_from_the_top(config, enrolled, expected):
    assert classify(config, None, enrolled=enrolled, has_cluster_files=False) is expected
    assert classify(config, Membership(role=config.cluster_role), enrolled=enrolled, has_cluster_files=True) is expected


@pytest.mark.parametrize("has_files", [False, True])
def test_a_member_never_forms_again_even_when_enrolled(has_files):
    assert classify(NodeConfig(), FORMED, enrolled=True, has_cluster_files=has_files) is Action.RESUME


@pytest.mark.parametrize(("membership", "message"), [(None, "has no record of"), (FORMED, "set MKS_CLUSTER_ROLE back")])
def test_an_unknown_cluster_or_a_changed_role_is_refused(membership, message):
    with pytest.raises(Failure, match=message):
        classify(WORKER, membership, enrolled=True, has_cluster_files=True)


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (replace(WORKER, **INVITED | {"api_server_endpoint": ""}), "MKS_API_SERVER_ENDPOINT"),
        (replace(WORKER, **INVITED | {"discovery_token_ca_cert_hash": ""}), "MKS_DISCOVERY_TOKEN_CA_CERT_HASH"),
        (replace(WAITING, **INVITED), "MKS_CONTROL_PLANE_CERT_KEY"),
    ],
)
def test_a_join_names_what_it_lacks(config, key):
    with pytest.raises(Failure, match=f"a join needs {key} beside"):
        classify(config, None, enrolled=False, has_cluster_files=False)


def test_a_member_cannot_change_its_name():
    with pytest.raises(Failure, match="set MKS_NODE_NAME to old"):
        classify(NodeConfig(), replace(FORMED, node_name="old"), enrolled=False, has_cluster_files=True)


def test_a_fresh_node_must_have_the_version_that_its_file_names():
    require_version(NodeConfig(kubernetes_version="1.34.3"), Version(1, 34, 3))
    require_version(NodeConfig(), Version(1, 34, 3))
    with pytest.raises(Failure, match=r"is v1\.34\.0 and this node's release has v1\.34\.3"):
        require_version(NodeConfig(kubernetes_version="v1.34.0"), Version(1, 34, 3))
