"""The parts of `ctl init` and `ctl reset` that need no node. test_no_stack.py runs them on one."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.cluster import skew as host_skew
from monok8s.cluster.rules import skew
from monok8s.cluster.rules.membership import Membership
from monok8s.init import bootstrap
from monok8s.init.rules import cleanup
from monok8s.model.initreport import InitReport
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.model.versions import Version
from monok8s.system.machine import Machine
from monok8s.upgrade.host import migrations
from unit.node.rig import BOARD, move_paths

TOKEN = "abcdef.0123456789abcdef"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    paths.RUN.mkdir(parents=True)
    release = ReleaseInfo(id="v1.34.3+00000000", board=BOARD, images={})
    return Machine(NodeConfig(bootstrap_token=TOKEN), release, Slot.A, "boot")


@pytest.fixture
def ran(monkeypatch):
    """The steps that have run, with only the gate's two left real."""
    done = []
    for name in bootstrap.STEPS.keys() - {"hold-agent", "release-agent"}:
        monkeypatch.setitem(bootstrap.STEPS, name, lambda _, name=name: done.append(name))
    return done


def fail(_):
    raise Failure("it broke")


def test_a_failure_names_its_step_and_leaves_the_gate_closed(machine, ran, monkeypatch):
    monkeypatch.setitem(bootstrap.STEPS, "ports", fail)
    with pytest.raises(Failure, match=r"^step 3 \(ports\): it broke$"):
        bootstrap.run(machine)
    report = files.load(paths.INIT_REPORT, InitReport)
    assert (report.phase, report.applied_steps, ran) == ("Failed", ("hold-agent", "board"), ["board"])
    assert (paths.CONTROL_GATE.exists(), paths.BOOTSTRAPPED.exists()) == (True, False)
    assert TOKEN not in paths.INIT_REPORT.read_text()


def test_a_whole_run_opens_the_gate_and_a_selection_leaves_it_alone(machine, ran):
    bootstrap.run(machine)
    ran.clear()
    bootstrap.run(machine, ["hostname", "node"])
    report = files.load(paths.INIT_REPORT, InitReport)
    assert (report.phase, report.applied_steps, ran) == ("Succeeded", tuple(bootstrap.STEPS), ["hostname", "node"])
    assert (paths.CONTROL_GATE.exists(), paths.BOOTSTRAPPED.exists()) == (False, True)


def test_another_role_changes_nothing_on_a_working_node(machine, ran):
    files.save(paths.MEMBERSHIP, Membership(role="worker", kubeadm_release=machine.release.id))
    paths.BOOTSTRAPPED.touch()
    with pytest.raises(Failure, match="this node is a worker"):
        bootstrap.run(machine)
    assert (ran, paths.BOOTSTRAPPED.exists()) == ([], True)


def test_the_running_minors_migrations_run_once_each_and_a_failed_one_again(machine, tmp_path):
    trace, works = tmp_path / "trace", tmp_path / "works"
    for name, more in {"1.34/20-b": f"test -e {works}", "1.34/10-a": "", "1.33/10-old": "", "1.35/10-new": ""}.items():
        files.write(paths.MIGRATIONS / name, f"#!/bin/sh\necho {name} >> {trace}\n{more}", 0o755)
    with pytest.raises(Failure, match="20-b"):
        migrations.run(machine)
    works.touch()
    migrations.run(machine)
    migrations.run(machine)
    assert trace.read_text().split() == ["1.34/10-a", "1.34/20-b", "1.34/20-b"]


@pytest.mark.parametrize(("control_plane", "fitting"), [(True, [34, 35]), (False, [31, 32, 33, 34])])
def test_the_minors_that_fit_a_cluster(control_plane, fitting):
    faults = {n: skew.fault(Version(1, n, 9), Version(1, 34, 0), control_plane=control_plane) for n in range(29, 38)}
    assert [minor for minor, fault in faults.items() if not fault] == fitting
    assert faults[37].endswith(f"from 1.{fitting[0]} to 1.{fitting[-1]}")


@pytest.mark.parametrize(("told", "warning"), [(Version(1, 33, 0), "its cluster v1.33.0"), (None, "does not report")])
def test_a_worker_out_of_skew_only_warns(machine, monkeypatch, caplog, told, warning):
    monkeypatch.setattr(host_skew, "cluster_version", lambda _: told)
    host_skew.check(machine._replace(config=replace(machine.config, cluster_role="worker")))
    assert warning in caplog.text


def test_a_control_plane_that_skips_a_minor_stops(machine):
    files.save(paths.MEMBERSHIP, Membership(role="control-plane", kubeadm_release="v1.32.3+00000000"))
    with pytest.raises(Failure, match=r"from 1\.32 to 1\.33"):
        host_skew.check(machine)


def test_a_reset_unmounts_the_deepest_first_and_nothing_beside():
    points = ["/var", "/etc/kubernetes", "/var/lib/kubelet/a\\040b", "/var/lib/kubelet/a\\040b/c", "/var/lib/kubelet2"]
    mountinfo = "".join(f"1 1 0:1 / {point} rw - tmpfs tmpfs rw\n" for point in points)
    found = cleanup.mounts_within(mountinfo, [Path("/var/lib/kubelet"), Path(points[1])], kept=[Path(points[1])])
    assert list(map(str, found)) == ["/var/lib/kubelet/a b/c", "/var/lib/kubelet/a b"]


def test_a_reset_keeps_the_management_interface_and_the_boards_ports():
    kinds = {"lo": None, "eth0": "veth", "eth1": None, "br0": "bridge", "cni0": "bridge", "veth1a": "veth"}
    links = [{"ifname": name} | ({"linkinfo": {"info_kind": kind}} if kind else {}) for name, kind in kinds.items()]
    assert cleanup.pod_links(links, "eth0") == ["cni0", "veth1a"]
