"""Whether a node belongs to a cluster, and what `ctl init` does about it."""

from enum import Enum, auto

from monok8s.model.documents import Document
from monok8s.model.errors import Failure
from monok8s.model.nodeconfig import NodeConfig, Role


class Membership(Document, frozen=True, kw_only=True):
    """Written before kubeadm first runs, and again after each run that succeeded."""

    role: Role
    # Neither the API server's version nor the kubelet's says whether kubeadm has finished here.
    kubeadm_release: str = ""
    addons_release: str = ""

    @property
    def formed(self) -> bool:
        return bool(self.kubeadm_release)


class Enrolment(Document, frozen=True, kw_only=True):
    """A stack's word to a fresh node: a control plane forms the cluster, and a worker joins with this token."""

    token: str = ""
    ca_cert_hash: str = ""


class Action(Enum):
    WAIT = auto()
    INIT = auto()
    JOIN = auto()
    RESUME = auto()


def classify(config: NodeConfig, membership: Membership | None, *, enrolled: bool, has_cluster_files: bool) -> Action:
    if membership and membership.formed:
        if membership.role != config.cluster_role:
            raise Failure(
                f"this node is a {membership.role} and cluster.env calls it a {config.cluster_role}; "
                "set MKS_CLUSTER_ROLE back, or reinstall the node"
            )
        return Action.RESUME
    # Only our own unfinished attempt may be cleared away: anything else could be someone's etcd.
    if has_cluster_files and not membership:
        raise Failure(
            "/etc/kubernetes or /var/lib/etcd holds a cluster that this node has no record of; "
            "move them away to start afresh"
        )
    if config.is_control_plane:
        return Action.INIT if enrolled or config.init_control_plane else Action.WAIT
    return Action.JOIN if enrolled or config.bootstrap_token else Action.WAIT
