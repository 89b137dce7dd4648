"""The controller approves a kubelet's serving certificate for that node's own addresses."""

from integration.api.client import NODES
from integration.api.csr import ask, is_approved


def test_it_approves_a_nodes_own_request_and_leaves_the_others_pending(cluster):
    cluster.start("cp1", "w1")
    # The API server's certificate has its Service's address, and w1 claims that too.
    addresses = [{"type": "InternalIP", "address": address} for address in ("127.0.0.2", "10.96.0.1")]
    cluster.admin.patch(f"{NODES}/w1/status", {"status": {"addresses": addresses}})
    others = [
        ask(cluster, "w1", "w1", "127.0.0.1"),
        ask(cluster, "w1", "w1", "10.96.0.1"),
        ask(cluster, "w1", "w1", "kubernetes.default.svc"),
        ask(cluster, "w1", "w1", "127.0.0.2", user="someone"),
        ask(cluster, "w1", "w1", "127.0.0.2", signer="kubernetes.io/kube-apiserver-client"),
    ]
    early = ask(cluster, "w2", "w2", "127.0.0.3")
    own = [ask(cluster, "cp1", "cp1", "127.0.0.1"), ask(cluster, "w1", "w1", "127.0.0.2")]
    cluster.until(lambda: all(is_approved(cluster, path) for path in own))
    cluster.let_run()
    assert not any(is_approved(cluster, path) for path in (*others, early))

    cluster.add("w2")
    cluster.until(lambda: is_approved(cluster, early))
