import platform
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

import tools.testing.servers
from integration.api import manifests, tokens, waiting
from integration.api.cluster import Cluster
from integration.api.servers import Servers
from monok8s.kube import lease, loop
from monok8s.upgrade import agent, catalogs, controller
from monok8s_pulumi.steps import follow


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    if not tools.testing.servers.are_pinned():
        pytest.skip(f"tools/conda-pins.json has no kube-apiserver and etcd for {platform.machine()}")
    started = Servers(tmp_path_factory.mktemp("servers"))
    try:
        started.start()
        yield started
    finally:
        started.stop()


@pytest.fixture(scope="package")
def admin(servers):
    with servers.client() as client:
        manifests.install(client)
        yield client


@pytest.fixture(scope="package")
def joinable(servers, admin):
    waiting.until(lambda: "kube-public" in admin.list("/api/v1/namespaces"))
    for manifest in tokens.of_kubeadm(servers.authority):
        admin.create(manifest)
    servers.start_disruption_controller()
    return servers


@pytest.fixture
def clock(monkeypatch):
    """The controller's, which a test moves by setting `ahead`."""

    class Clock(datetime):
        ahead = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + cls.ahead

    monkeypatch.setattr(controller, "datetime", Clock)
    return Clock


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(loop, "BUSY", waiting.PAUSE)
    monkeypatch.setattr(loop, "IDLE", 2 * waiting.PAUSE)
    monkeypatch.setattr(loop, "QUIET", 2 * waiting.PAUSE)
    monkeypatch.setattr(agent, "_HEARTBEAT", 0.5)
    monkeypatch.setattr(agent, "_RETRY_PAUSE", waiting.PAUSE)
    monkeypatch.setattr(catalogs, "_CACHED_FOR", 0.5)
    monkeypatch.setattr(lease, "DURATION", 1)
    monkeypatch.setattr(lease, "_RENEW_EVERY", 0.3)


@pytest.fixture
def cluster(servers, admin, quick, monkeypatch):
    cluster, deadline = Cluster(servers, admin), time.monotonic() + 3 * waiting.LIMIT

    def between_looks(_):
        cluster.raise_crash()
        assert time.monotonic() < deadline, "follow does not return"
        time.sleep(3 * waiting.PAUSE)

    monkeypatch.setattr(follow, "time", SimpleNamespace(monotonic=time.monotonic, sleep=between_looks))
    yield cluster
    cluster.close()
    cluster.raise_crash()
    # The controller passes over some refusals, such as that of an Event.
    assert cluster.expects_refusals or not {request for request in cluster.requests() if request.code == 403}
