"""Records whether a node belongs to a cluster, and decides whether `ctl init` forms, joins or resumes one."""

from enum import Enum, auto

from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.etcd.rules.controlplane_files import Extras
from monok8s.model.nodeconfig import NodeConfig, Role
from monok8s.model.versions import Version


class Membership(Document, frozen=True, kw_only=True):
    """The node's record of its cluster, written before kubeadm first runs and after each successful run."""

    role: Role
    # Older records have none.
    node_name: str = ""
    # Of a control plane that joins, and so may have become a member of someone's etcd.
    joined: bool = False
    # The cluster that it joined had no monok8s controller.
    foreign: bool = False
    # Neither the API server's version nor the kubelet's says whether kubeadm has finished here.
    kubeadm_release: str = ""
    addons_release: str = ""

    @property
    def formed(self) -> bool:
        return bool(self.kubeadm_release)


class Enrolment(Document, frozen=True, kw_only=True):
    """A stack's instruction to a new node: join with this token or, with none, form the cluster."""

    token: str = ""
    ca_cert_hash: str = ""
    # Empty for the one in cluster.env, which it otherwise replaces.
    endpoint: str = ""
    # For a cluster with no monok8s controller to take the bootstrap taint off.
    untainted: bool = False
    # For a control plane that joins.
    certificate_key: str = ""
    # Likewise: the files that the cluster's kubeadm-config may name, such as the key of its Secrets.
    extras: Extras = Extras()
    # The cluster is formed from what `ctl backup stage` was given.
    restore: bool = False


class Action(Enum):
    WAIT = auto()
    INIT = auto()
    JOIN = auto()
    RESUME = auto()


def classify(
    config: NodeConfig, membership: Membership | None, *, enrolled: bool, has_cluster_files: bool, invited: bool = False
) -> Action:
    """Decides what `ctl init` does. `invited` means that the enrolment has a token."""
    if membership and membership.formed:
        if membership.role != config.cluster_role:
            raise Failure(
                f"this node is a {membership.role} and cluster.env calls it a {config.cluster_role}; "
                "set MKS_CLUSTER_ROLE back, or run `ctl reset` first"
            )
        if membership.node_name not in ("", config.name):
            raise Failure(
                f"this node is the Node {membership.node_name} and cluster.env calls it {config.name}; "
                f"set MKS_NODE_NAME to {membership.node_name}, or run `ctl reset` first"
            )
        return Action.RESUME
    # Only our own unfinished attempt may be cleared away: anything else could be someone's etcd.
    if has_cluster_files and not membership:
        raise Failure(
            "/etc/kubernetes or /var/lib/etcd holds a cluster that this node has no record of; "
            "move them away to start afresh"
        )
    if invited:
        return Action.JOIN
    if config.is_control_plane and (enrolled or config.init_control_plane):
        return Action.INIT
    if not config.bootstrap_token:
        return Action.JOIN if enrolled else Action.WAIT
    needed = {
        "MKS_API_SERVER_ENDPOINT": config.api_server_endpoint,
        "MKS_DISCOVERY_TOKEN_CA_CERT_HASH": config.discovery_token_ca_cert_hash,
    } | ({"MKS_CONTROL_PLANE_CERT_KEY": config.control_plane_cert_key} if config.is_control_plane else {})
    if not enrolled and (lacking := [key for key, value in needed.items() if not value]):
        raise Failure(
            f"a join needs {' and '.join(lacking)} beside MKS_BOOTSTRAP_TOKEN; see docs/how-to/run-without-pulumi.md"
        )
    return Action.JOIN


def require_version(config: NodeConfig, running: Version) -> None:
    """Raises if cluster.env asks for another version. For new nodes only: upgrades do not rewrite that file."""
    if config.kubernetes_version and Version.parse(config.kubernetes_version) != running:
        raise Failure(
            f"MKS_KUBERNETES_VERSION is {config.kubernetes_version} and this node's release has {running}; "
            "leave the key empty, or flash that version"
        )
