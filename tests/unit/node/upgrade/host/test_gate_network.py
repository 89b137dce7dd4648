"""The gate's look at the pod network. Scripts stand in for the CNI plugins, and for the programs that need root."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from monok8s.base import files, paths
from monok8s.hardware import clock
from monok8s.kube import kubectl
from monok8s.system.rules import network
from monok8s.upgrade.host import pod_network_check
from unit.node.rig import move_paths

PLUGIN = """#!/bin/sh
echo "$CNI_COMMAND $(basename "$0") $(cat)" >> "$CNI_PATH/calls"
echo '{"ips": ["from the plugin"]}'
"""
BROKEN = """#!/bin/sh
echo '{"code": 999, "msg": "failed to create bridge"}'
exit 1
"""
PROXY = {"metadata": {"namespace": "kube-system", "name": "p", "labels": {"k8s-app": "kube-proxy"}}, "spec": {}}


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)


def cni_pod(started_ago):
    state = {"running": {"startedAt": (datetime.now(UTC) - timedelta(seconds=started_ago)).isoformat()}}
    return {
        "metadata": {"namespace": "net", "name": "agent", "ownerReferences": [{"kind": "DaemonSet"}]},
        "spec": {"volumes": [{"hostPath": {"path": "/etc/cni/net.d"}}]},
        "status": {"containerStatuses": [{"state": state if started_ago else {"waiting": {}}}]},
    }


@pytest.fixture
def service():
    """Bound, and listening only once a test says so."""
    with socket.socket() as end:
        end.bind(("127.0.0.1", 0))
        yield end


@pytest.fixture
def missing(monkeypatch, tmp_path, service):
    move_paths(monkeypatch, tmp_path / "root")
    paths.RUN.mkdir(parents=True)
    files.write(paths.CNI_CONFIG, json.dumps(network.bridge_cni("10.244.0.0/24", 1500)))
    for name, text in {"bridge": PLUGIN, "portmap": PLUGIN, "nsenter": '#!/bin/sh\nshift\nexec "$@"\n'}.items():
        script(tmp_path / name, text)
    for name in ("unshare", "umount"):
        script(tmp_path / name, "#!/bin/sh\n")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(paths, "CNI_PLUGINS", tmp_path)
    monkeypatch.setattr(clock, "boot_time", lambda: datetime.now(UTC) - timedelta(minutes=5))

    def ask(*pods, bridge=True):
        spec = {"clusterIP": "127.0.0.1", "ports": [{"port": service.getsockname()[1]}]}
        monkeypatch.setattr(kubectl, "as_node", lambda *_: json.dumps({"items": pods, "spec": spec}))
        return pod_network_check.PodNetwork(
            SimpleNamespace(config=SimpleNamespace(name="w1", uses_bridge=bridge))
        ).missing()

    return ask


def test_the_plugins_are_chained_as_for_a_pod_and_leave_nothing(missing, service, tmp_path):
    service.listen()
    assert missing(PROXY) is None
    calls = [line.split(" ", 2) for line in (tmp_path / "calls").read_text().splitlines()]
    assert [" ".join(call[:2]) for call in calls] == ["ADD bridge", "ADD portmap", "DEL portmap", "DEL bridge"]
    assert json.loads(calls[1][2])["prevResult"] == {"ips": ["from the plugin"]}
    assert list(paths.RUN.iterdir()) == []


def test_a_plugin_that_fails_holds_the_gate_with_its_own_words(missing, tmp_path):
    script(tmp_path / "bridge", BROKEN)
    assert "bridge has failed" in (said := missing()) and "failed to create bridge" in said
    assert list(paths.RUN.iterdir()) == []


@pytest.mark.parametrize("bridge", [True, False])
def test_a_service_must_answer_only_where_kube_proxy_runs(missing, bridge):
    assert "kube-proxy does not forward" in missing(PROXY, bridge=bridge)
    assert missing(bridge=bridge) is None


@pytest.mark.parametrize(("started_ago", "passes"), [(0, False), (1, False), (60, True), (3600, False)])
def test_the_pod_of_another_network_must_have_stayed_up_in_this_boot(missing, started_ago, passes):
    assert missing(cni_pod(started_ago), bridge=False) == (None if passes else "the pod net/agent does not stay up")


def test_a_second_thread_waits_for_the_try_that_is_under_way_and_takes_its_result(monkeypatch):
    tries, network = [], pod_network_check.PodNetwork(None)
    with ThreadPoolExecutor() as pool:

        def require(_):
            tries.append(None if tries else pool.submit(network.missing))
            wait(filter(None, tries), timeout=0.2)

        monkeypatch.setattr(pod_network_check, "_require_network", require)
        assert network.missing() is None
        assert [each and each.result() for each in tries] == [None]
