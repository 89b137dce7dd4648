"""Two stacks in one cluster, and a stack in a cluster that has no monok8s."""

from datetime import timedelta

import pulumi
import pytest

from integration.api import manifests, tokens
from integration.api.client import NODES, collection
from integration.api.manifests import V32, V33, V34
from monok8s.base.errors import Failure
from monok8s.cluster.rules.membership import Enrolment
from monok8s.cluster.rules.tokens import SECRETS
from monok8s.kube.api import Api
from monok8s.model import names, workloads
from monok8s.model.nodes import EXTERNAL_LABEL
from monok8s.model.versions import Version
from monok8s.observe.status import DeviceStatus
from monok8s.upgrade.rules.reporting import Task
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.kube import tokens as invitations
from monok8s_pulumi.resources import rollout
from monok8s_pulumi.steps import external
from monok8s_pulumi.steps.requests import ExternalJoinRequest, Flashed, JoinTerms, ObjectsRequest
from unit.workstation.fakes import KEYS

STACK = KEYS.stack_id
NAME, OWN = external.external_name(STACK), {"matchLabels": {names.STACK_LABEL: STACK}}
PROXY = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy/status"


def add_guest(cluster, name, release, stack=STACK):
    cluster.add(name, release=release)
    cluster.admin.patch(
        cluster[name].path, {"metadata": {"labels": {EXTERNAL_LABEL: "true", names.STACK_LABEL: stack}}}
    )


def test_each_rollout_moves_its_own_nodes_and_tells_of_no_others(cluster):
    add_guest(cluster, "ours", V32)
    add_guest(cluster, "third", V32, stack="f" * 16)
    cluster.start("cp1")
    cluster.upgrade(V34)
    assert (followed := cluster.follow()).release == V34 and not followed.notice
    assert cluster.touched() == {"cp1"}
    done = len(cluster["cp1"].tasks)
    assert cluster["cp1"].tasks[-1][0] is Task.ADDONS

    cluster.upgrade(V33, NAME, nodeSelector=OWN)
    assert (followed := cluster.follow(V33, NAME)).release == V33 and not followed.notice
    assert cluster.boots() == {"cp1": [V34], "ours": [V33]}
    assert len(cluster["cp1"].tasks) == done and not cluster["third"].tasks
    assert cluster.says("Succeeded", "Complete")["upgraded"] == "1/1"


def test_a_guest_never_gets_ahead_of_the_control_plane(cluster):
    add_guest(cluster, "ours", V33)
    cluster.start("cp1")
    cluster.upgrade(V34, NAME, nodeSelector=OWN)
    cluster.says("Failed", "NoPlan", NAME, containing="cp1 runs v1.33.4 and this rollout cannot upgrade it")
    assert cluster.touched() == set()


def test_a_version_ahead_of_the_api_server_fails_the_preview(servers, admin):
    running = Version.parse(admin.get("/version")["gitVersion"])
    terms = JoinTerms(endpoint="", kubeconfig=servers.kubeconfig())
    rollout._refuse_ahead(terms, running._replace(patch=99))
    with pytest.raises(pulumi.RunError, match=f"ahead of the cluster's API server, which runs {running}"):
        rollout._refuse_ahead(terms, running._replace(minor=running.minor + 1))


def test_a_guest_that_died_in_its_hop_and_lacks_kube_proxy_holds_the_cluster_up_only_briefly(cluster, clock):
    add_guest(cluster, "ours", V32)
    cluster["ours"].holds = lambda what: what == Task.STAGE
    cluster.start("cp1")
    cluster.upgrade(V33, NAME, nodeSelector=OWN)
    cluster.says("RollingOut", "Staging", NAME)
    cluster["ours"].stop_agent()
    cluster.admin.patch(PROXY, {"status": {"updatedNumberScheduled": 0}})
    try:
        cluster.upgrade(V34)
        cluster.says("RollingOut", "Addons", containing="waiting for the pods")
        clock.ahead = timedelta(minutes=3)
        cluster.says("Succeeded", "Complete")
    finally:
        cluster.admin.patch(PROXY, manifests.status("DaemonSet", healthy=True))


def test_objects_that_have_an_owner_are_left_as_they_are(cluster, servers, admin):
    def versions():
        api = Api.of_kubeconfig(servers.kubeconfig())
        return [external._live(api, manifest)["metadata"]["resourceVersion"] for group in groups for manifest in group]

    groups = external.object_groups("elsewhere:6443", STACK)
    before = versions()
    external.install_objects(ObjectsRequest(kubeconfig=servers.kubeconfig(), stack_id=STACK, groups=groups))
    assert versions() == before


def test_missing_objects_are_made_and_only_their_own_stack_changes_them(cluster, servers, admin):
    def install(endpoint, stack):
        groups = external.object_groups(endpoint, stack)
        external.install_objects(ObjectsRequest(kubeconfig=servers.kubeconfig(), stack_id=stack, groups=groups))
        found = admin.get(path_of(manifests.CONTROLLER[-1]))
        environment = found["spec"]["template"]["spec"]["containers"][0]["env"]
        return found["metadata"]["labels"][workloads.MANAGED_BY], environment[0]["value"]

    def remove():
        for manifest in manifests.CONTROLLER:
            admin.delete(path_of(manifest))

    remove()
    try:
        assert install("first:6443", STACK) == (NAME, "first")
        assert install("theirs:6443", "f" * 16) == (NAME, "first")
        assert install("moved:6443", STACK) == (NAME, "moved")
    finally:
        remove()
        for manifest in manifests.CONTROLLER:
            admin.create(manifest)


def path_of(manifest):
    return f"{collection(manifest)}/{manifest['metadata']['name']}"


def test_a_credential_that_may_not_install_them_is_named(cluster, servers):
    cluster.expects_refusals = True
    weak = servers.kubeconfig(cluster.token(manifests.CONTROLLER, None))
    with pytest.raises(Failure, match=r"with joinKubeconfig, .*forbidden.*administrator's credential"):
        external.install_objects(ObjectsRequest(kubeconfig=weak, stack_id=STACK, groups=[]))


@pytest.fixture
def join(joinable, admin, monkeypatch, tmp_path):
    """Runs the cluster's step for the workers w1 and w2, and returns what each was enrolled with."""

    def run(members=(), **terms):
        enrolled = {}
        monkeypatch.setattr(NodeClient, "status", lambda own: DeviceStatus(member=own.host.name in members))
        monkeypatch.setattr(
            Connection, "run", lambda own, *_, request, relay: enrolled.update({own.host.name: request})
        )
        hosts = (Host(name=name, address="127.0.0.1") for name in ("w1", "w2"))
        blank = dict.fromkeys(("board", "endpoint", "stack_id", "install", "settings"), "")
        workers = tuple(Flashed(host=host, role="worker", **blank) for host in hosts)
        external.join_cluster(
            ExternalJoinRequest(keys=KEYS, terms=JoinTerms(endpoint="theirs:6443", **terms), workers=workers)
        )
        return enrolled

    admin.delete(SECRETS)
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path))
    monkeypatch.setattr(external, "_wait_until_working", lambda _: None)
    return run


def test_one_worker_joins_with_the_given_token_unless_one_is_a_member(join):
    given = {"token": "abcdef.0123456789abcdef", "ca_cert_hash": "sha256:0"}
    assert join(**given) == {"w1": Enrolment(endpoint="theirs:6443", **given)}
    assert join(members=["w2"], **given) == {}


def test_with_a_kubeconfig_the_token_is_fresh_and_only_the_devices_own_old_node_goes(join, cluster, joinable, admin):
    for name in ("w1", "w2"):
        labels = {EXTERNAL_LABEL: "true", names.STACK_LABEL: STACK}
        cluster.create(manifests.manifest("v1", "Node", name, metadata={"labels": labels}))
    enrolment = join(kubeconfig=joinable.kubeconfig())["w1"]
    (stored,) = invitations.existing(Api.of_kubeconfig(joinable.kubeconfig()))
    assert (enrolment.token, enrolment.ca_cert_hash) == (stored.token.text, tokens.hash_of(joinable.authority))
    assert stored.expires and list(admin.list(NODES)) == ["w2"]


def test_the_kubeconfig_of_another_cluster_is_refused(join, cluster, joinable):
    cluster.create(manifests.manifest("v1", "Node", "w1"))
    with pytest.raises(Failure, match="w1 has joined a cluster, and that of joinKubeconfig has no Node of this stack"):
        join(members=["w1"], kubeconfig=joinable.kubeconfig())
