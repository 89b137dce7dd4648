"""`ctl report`, against a made-up sysfs."""

import os
import shutil

import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.etcd import client as etcd
from monok8s.etcd.rules.quorum import Member
from monok8s.hardware.rules.sensors import Temperature, Wear
from monok8s.model.release import ReleaseInfo
from monok8s.observe import report
from unit.node.board import MONO, put
from unit.node.rig import OLD, move_paths


@pytest.fixture(autouse=True)
def _node(monkeypatch, tmp_path):
    move_paths(monkeypatch, tmp_path)
    monkeypatch.setattr(report.certificates, "listed", list)
    files.save(paths.RELEASE, ReleaseInfo(id=OLD, board=MONO, images={}))
    files.write(paths.DISK_NAME, "mmcblk0")
    files.write(paths.CLUSTER_ENV, "MKS_HOSTNAME=cp1\n")
    paths.STATE.mkdir(parents=True)


def test_a_worker_has_no_etcd_and_no_backups():
    found = report.current()
    assert (found.etcd, found.backups, found.emmc, found.temperatures, found.faults) == (None, None, None, (), {})
    assert found.data.total_bytes == shutil.disk_usage(paths.STATE).total


def test_wear_and_heat():
    put(paths.SYS / "class/block/mmcblk0/device", life_time="0x02 0x08", pre_eol_info="0x02")
    trips = {"active": 40000, "critical": 95000, "passive": 85000, "hot": -274000}
    zone = put(paths.SYS / "class/thermal/thermal_zone0", type="cluster", temp=61500)
    for number, (kind, temperature) in enumerate(trips.items()):
        put(zone, **{f"trip_point_{number}_type": kind, f"trip_point_{number}_temp": temperature})
    put(paths.SYS / "class/thermal/thermal_zone1", type="cluster", temp=30000)
    put(paths.SYS / "class/thermal/thermal_zone2", type="ddr", temp=40000)
    put(paths.SYS / "class/thermal/thermal_zone3", type="silent")
    found = report.current()
    assert found.emmc == Wear(used_percent=80, reserve_low=True)
    assert found.temperatures == (
        Temperature(sensor="cluster", celsius=61.5, limit=85),
        Temperature(sensor="ddr", celsius=40),
    )


def test_a_repair_under_an_unset_clock_has_no_time():
    folder = put(report.repairs_directory(), repaired="", salvaged="")
    os.utime(folder / "salvaged", (20, 20))
    found = {repair.outcome: repair.time is not None for repair in report.current().data_repairs}
    assert found == {"repaired": True, "salvaged": False}


def test_a_control_plane_tells_its_quota_and_snapshots(monkeypatch):
    files.write(etcd.MANIFEST, "spec: {containers: [{command: [etcd, --quota-backend-bytes=4096]}]}")
    files.write(paths.BACKUPS / "20260101T000000Z-scheduled-v1.34.0.db", "x")
    monkeypatch.setattr(etcd, "members", lambda: [Member(name="cp1", id="1", address="127.0.0.1")])
    found = report.current()
    assert (found.etcd.quota_bytes, len(found.backups.snapshots), found.virtual_ip) == (4096, 1, "")


@pytest.mark.parametrize(("host", "held"), [("127.0.0.1", "127.0.0.1"), ("127.0.0.9", "")])
def test_the_virtual_ip_is_named_where_an_interface_has_it(monkeypatch, host, held):
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    files.write(etcd.MANIFEST, "spec: {containers: [{}]}")
    monkeypatch.setattr(etcd, "members", list)
    files.write(paths.CLUSTER_ENV, f"MKS_VIRTUAL_IP={host}\n")
    found = report.current()
    assert (found.virtual_ip, found.faults) == (held, {})


def test_a_part_that_cannot_be_read_costs_no_other(monkeypatch):
    def members():
        raise Failure("its etcd member does not answer")

    monkeypatch.setattr(etcd, "members", members)
    files.write(etcd.MANIFEST, "spec: {containers: [{}]}")
    files.write(paths.BACKUP_SCHEDULE, "junk")
    put(paths.SYS / "class/block/mmcblk0/device", life_time="junk")
    found = report.current()
    assert found.faults.keys() == {"etcd", "backups", "emmc"} and found.data
