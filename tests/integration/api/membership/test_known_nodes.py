"""How a node with a release repository learns the cluster's Nodes, under the authorizers that kubeadm sets."""

from types import SimpleNamespace

import pytest

import tools.testing.servers
from integration.api import manifests, waiting
from integration.api.servers import Servers
from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.kube import kubectl
from monok8s.model import names, workloads
from monok8s.release import access as repository_access
from monok8s.release.rules.access import KnownNodes

KUBELET_TOKEN = "of-the-kubelet"
LISTED = KnownNodes(names=("w1", "w2"), legacy_addresses=("192.0.2.12",))


class LikeKubeadm(Servers):
    def _start(self, name, *flags):
        if name == "kube-apiserver":
            with (self.folder / "tokens.csv").open("a") as tokens:
                tokens.write(f"{KUBELET_TOKEN},system:node:w1,w1,system:nodes\n")
            flags = [flag for flag in flags if not flag.startswith("--authorization-mode")]
            flags += ["--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"]
        super()._start(name, *flags)


@pytest.fixture
def api(tmp_path, monkeypatch):
    if not tools.testing.servers.are_pinned():
        pytest.skip("no kube-apiserver and etcd are pinned for this processor")
    servers = LikeKubeadm(tmp_path)
    try:
        servers.start()
        for name in ("PKI", "KNOWN_NODES", "ADMIN_CONF", "KUBELET_CONF"):
            monkeypatch.setattr(paths, name, tmp_path / name)
        monkeypatch.setattr(paths, "RUN", tmp_path)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setattr(kubectl, "_COMMON", ("--request-timeout=60s",))
        config = SimpleNamespace(name="w1", endpoint=servers.url.removeprefix("https://"))
        monkeypatch.setattr(repository_access, "own_config", lambda: config)
        files.write(paths.PKI / "ca.crt", servers.authority)
        files.write(paths.KUBELET_CONF, servers.kubeconfig(KUBELET_TOKEN))
        yield servers
    finally:
        servers.stop()


def test_a_worker_lists_them_as_its_agent_a_control_plane_as_itself_and_both_remember(api):
    with api.client() as admin:
        for each in (workloads.namespace(), *manifests.AGENT):
            admin.create(each)
        for name, address, authenticates in (("w1", "192.0.2.11", manifests.V34), ("w2", "192.0.2.12", "")):
            notes = {names.RELEASE_ANNOTATION: manifests.V34, names.AUTHENTICATES_ANNOTATION: authenticates}
            status = {"addresses": [{"type": "InternalIP", "address": address}]}
            admin.create(manifests.manifest("v1", "Node", name, metadata={"annotations": notes}, status=status))
        with pytest.raises(Failure, match="forbidden"):
            kubectl.as_node("get", "--raw", "/api/v1/nodes")
        assert "runs no agent" in repository_access.list_nodes().failure
        admin.create(manifests.own_pod(manifests.AGENT, "agent", "w1"))
    waiting.until(lambda: not repository_access.list_nodes().failure)
    assert repository_access.saved_nodes() == LISTED

    paths.KNOWN_NODES.unlink()
    files.write(paths.ADMIN_CONF, api.kubeconfig())
    paths.KUBELET_CONF.unlink()
    assert repository_access.list_nodes() == repository_access.Listing(nodes=LISTED)

    api.stop("kube-apiserver")
    listing = repository_access.list_nodes()
    assert (listing.nodes, "refused" in listing.failure) == (LISTED, True)
