import pytest

from integration.api import manifests
from monok8s.addons import registry
from monok8s.addons.optional.addon import LABEL, Facts
from monok8s.base.errors import Failure
from monok8s.kube.api import Api
from monok8s_pulumi.kube import addons
from monok8s_pulumi.resources.addons import _changes
from monok8s_pulumi.steps.addons import AddonsRequest, apply

# metrics is left out: with no pod behind its APIService, the server's discovery would fail for other tests.
ALL = {"storage": True, "loadBalancer": {"addresses": ["10.0.0.200"]}, "ingress": True}
CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
DEFAULT = "storageclass.kubernetes.io/is-default-class"


def wanted(given):
    on = registry.read_optional(given)
    return {name: registry.OPTIONAL_BY_NAME[name].objects_for(on[name], Facts(on)) for name in on}


@pytest.fixture
def up(cluster):
    """As an update does. It returns the preview's sentences."""
    kubeconfig = cluster.servers.kubeconfig()

    def up(given):
        lines, up.stamp = _changes(kubeconfig, wanted(given))
        apply(AddonsRequest(kubeconfig=kubeconfig, wanted=wanted(given), stamp=up.stamp))
        return " ".join(lines)

    yield up
    up({})
    assert addons.installed(Api.of_kubeconfig(kubeconfig)) == set()


def test_they_are_installed_repaired_changed_and_removed(cluster, up):
    assert up(ALL).count("brings") == 3
    stamp = up.stamp
    assert (up(ALL), up.stamp) == ("", stamp)
    assert cluster.admin.list(CLASSES)["local-path"]["metadata"]["annotations"][DEFAULT] == "true"
    cluster.admin.delete(f"{CLASSES}/local-path")
    assert up(ALL) == "The add-on storage gets back what it lacks: StorageClass local-path."
    assert up.stamp != stamp and "local-path" in cluster.admin.list(CLASSES)

    assert "loadBalancer is removed" in up(ALL | {"loadBalancer": False})
    assert cluster.admin.get("/api/v1/namespaces/traefik/services/traefik")["spec"]["type"] == "ClusterIP"
    assert "storage is removed. Its volumes keep their data" in up({})
    assert not cluster.admin.list("/apis/apps/v1/daemonsets", labelSelector=LABEL)


def test_the_load_balancer_never_runs_without_its_pool(cluster, up, monkeypatch):
    """It would clear each Service's address, and later hand them out in another order."""
    seen = set()

    def watched(write):
        def then_look(api, *arguments):
            write(api, *arguments)
            lacking = {name.split()[0] for name in addons.missing(api, "loadBalancer", parts)}
            seen.add(frozenset(lacking))

        return then_look

    given = {"loadBalancer": ALL["loadBalancer"]}
    names = {("IPAddressPool", "monok8s"), ("ClusterRoleBinding", "monok8s-metallb-controller")}
    parts = [each for each in wanted(given)["loadBalancer"] if (each["kind"], each["metadata"]["name"]) in names]
    for write in ("apply", "remove"):
        monkeypatch.setattr(Api, write, watched(getattr(Api, write)))
    up(given)
    up({})
    assert sorted(map(sorted, seen)) == [[], ["ClusterRoleBinding"], ["ClusterRoleBinding", "IPAddressPool"]]


def test_another_default_class_stays_the_default(cluster, up):
    metadata = {"annotations": {DEFAULT: "true"}}
    cluster.create(
        manifests.manifest("storage.k8s.io/v1", "StorageClass", "theirs", provisioner="a.test/b", metadata=metadata)
    )
    up({"storage": True})
    assert cluster.admin.list(CLASSES)["local-path"]["metadata"]["annotations"][DEFAULT] == "false"


def test_what_someone_else_has_installed_is_neither_taken_over_nor_deleted(cluster, up):
    cluster.create(manifests.manifest("storage.k8s.io/v1", "StorageClass", "local-path", provisioner="a.test/b"))
    with pytest.raises(Failure, match=r"cluster.addons.storage: .* already has a StorageClass local-path"):
        up({"storage": True})
    addons.remove(Api.of_kubeconfig(cluster.servers.kubeconfig()), registry.OPTIONAL_BY_NAME["storage"])
    assert cluster.admin.list(CLASSES)["local-path"]["provisioner"] == "a.test/b"
