import pytest

from monok8s.model.errors import Failure
from monok8s.model.membership import Action, Membership, classify
from monok8s.model.nodeconfig import NodeConfig

WORKER = NodeConfig(cluster_role="worker")
WAITING = NodeConfig(init_control_plane=False)
FORMED = Membership(role="control-plane", kubeadm_release="v1.33.4+00000000")


@pytest.mark.parametrize(
    ("config", "enrolled", "expected"),
    [
        (NodeConfig(), False, Action.INIT),
        (WAITING, False, Action.WAIT),
        (WAITING, True, Action.INIT),
        (WORKER, False, Action.WAIT),
        (WORKER, True, Action.JOIN),
        (NodeConfig(cluster_role="worker", bootstrap_token="abcdef.0123456789abcdef"), False, Action.JOIN),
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
