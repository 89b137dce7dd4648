"""`monok8s status --keys`, with made-up answers in place of SSH."""

import json
import re
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.units import GIB
from monok8s.hardware.rules.sensors import Temperature, Wear
from monok8s.model import minors, names
from monok8s.observe.rules.report import DataRepair, Etcd
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.build.debian import pins
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.kube import access
from monok8s_pulumi.operations import status
from monok8s_pulumi.standalone.keyring import Keyring
from support import reports
from support.reports import backups, certificate, days, member, of_control_plane, space
from unit.workstation.fakes import NEW, node

RUNNING = {"release": NEW, "slot": "A", "bootstrapped": True}


class Fleet:
    def __init__(self, run, folder, capsys):
        self._run, self._folder, self._capsys = run, folder, capsys
        self.reports, self.statuses = {"cp1": of_control_plane(), "w1": reports.of_worker()}, {}

    def answer(self, connection, *command, **_):
        name = connection.host.name
        usual = DeviceStatus(**RUNNING)
        answers = {("ctl", "status"): self.statuses.get(name, usual), ("ctl", "report"): self.reports[name]}
        if isinstance(found := answers.get(command, Failure("no such file")), Failure):
            raise found
        return documents.encode(found)

    def says(self, options="", ending=0):
        for number, name in enumerate(self.reports, 2):
            role = "control-plane" if name.startswith("cp") else "worker"
            settings = f"MKS_HOSTNAME={name}\nMKS_CLUSTER_ROLE={role}\nMKS_MGMT_ADDRESS=127.0.0.{number}/8\n"
            (self._folder / name).write_text(settings)
        described = " ".join(f"--env-file {name}" for name in self.reports)
        assert self._run(f"status --keys keys.json {described} {options}") == ending
        return "".join(self._capsys.readouterr())

    def warnings(self):
        return [(w["kind"], w["device"], w["message"]) for w in json.loads(self.says("--json"))["warnings"]]


def ends(monkeypatch, moment):
    """Kubernetes 1.34, which the fleet runs, reaches its end of life then, and the later minors never."""
    dated = (each._replace(end_of_life=moment.date() if each.series <= (1, 34) else date.max) for each in minors.ALL)
    monkeypatch.setattr(minors, "ALL", tuple(dated))


@pytest.fixture
def fleet(stackless_run, tmp_path, capsys, monkeypatch):
    fleet = Fleet(stackless_run, tmp_path, capsys)
    ends(monkeypatch, days(400))
    monkeypatch.setattr(Connection, "run", lambda *arguments, **options: fleet.answer(*arguments, **options))
    return fleet


def test_a_healthy_fleet_with_the_api_away(fleet):
    said = fleet.says()
    assert re.search(rf"w1 +worker +127.0.0.3 +{re.escape(NEW)} +A +unknown\n", said)
    assert re.search(rf"cp1 +5.0 GiB of 20.0 GiB +10 % +52 C +{days(300):%Y-%m-%d} +1\n", said)
    assert "etcd: cp1 (leader, 3.6.4, 5 MiB)\n" in said and f"CA until {days(3000):%Y-%m-%d}" in said
    assert f"Backups: every 24h, 7 kept; the last at {days(-1):%Y-%m-%d %H:%M} UTC on cp1" in said
    assert "Cluster: no control plane gives its kubeconfig" in said and "Warning" not in said


@pytest.mark.parametrize(("left", "said"), [(92, []), (88, ["reaches"]), (-2, ["reached"])])
def test_it_warns_of_a_minor_near_its_end_of_life(fleet, monkeypatch, left, said):
    ends(monkeypatch, days(left))
    pattern = rf"Kubernetes 1\.34 (\w+) its end of life on {days(left):%Y-%m-%d}, .*; raise `version`, as to 1\.35\.\d+"
    assert [re.fullmatch(pattern, message)[1] for _, _, message in fleet.warnings()] == said


def test_it_warns_of_a_lock_file_that_is_old_or_damaged(fleet, own_lock):
    pins.sets(["linux"])
    assert fleet.warnings() == []
    for old, new, words in (('"resolved": "20', '"resolved": "19', "run `monok8s update`"), ("{", "", "is damaged")):
        own_lock.write_text(own_lock.read_text().replace(old, new))
        assert [(kind, words in message) for kind, _, message in fleet.warnings()] == [("packages", True)]


def three(**third):
    return Etcd(members=(member("cp1"), member("cp2"), member("cp3", **third)))


OF_NODES = ("boot", "node", "etcd-data", "crds", "damage", "not-in-force")
WARNED = [
    ({"data": space(free_bytes=3 * GIB)}, "disk", "only 3.0 GiB of 20.0 GiB free"),
    ({"data": space(free_inodes=99)}, "disk", "99 more files"),
    ({"data": space(read_only=True, errors=2)}, "filesystem", "read-only"),
    ({"data": space(errors=2)}, "filesystem", "found errors"),
    ({"data_repairs": (DataRepair(outcome="salvaged"),)}, "repair", "salvaged; files may be lost"),
    ({"data_repairs": (DataRepair(outcome="later", time=days(0)),)}, "repair", "data-repairs/later"),
    ({"emmc": Wear(used_percent=80)}, "wear", "up to 80 %"),
    ({"emmc": Wear(used_percent=10, reserve_low=True)}, "wear", "near the end"),
    ({"temperatures": (Temperature(sensor="soc", celsius=71, limit=75),)}, "heat", "soc is at 71 C"),
    ({"temperatures": (Temperature(sensor="soc", celsius=80),)}, "heat", "soc is at 80 C;"),
    ({"time": days(-3)}, "clock", "behind ours"),
    ({"certificates": (certificate("a", 20), certificate("b", -1))}, "certificate", "b ended on"),
    ({"certificates": (certificate("ca", 360),)}, "authority", "nothing renews a CA"),
    ({"etcd": three(healthy=False, version="")}, "etcd", "cp3 is down"),
    ({"etcd": three(healthy=False)}, "etcd", "cp3 has an alarm"),
    ({"etcd": None, "faults": {"etcd": "no quorum"}}, "etcd", "no quorum"),
    ({"etcd": three(database_bytes=int(1.7 * GIB))}, "etcd-quota", "cp3 has 1.7 GiB of its quota of 2.0 GiB"),
    ({"etcd": three(learner=True)}, "control-planes", "add a third"),
    ({"backups": backups(2.1, -30)}, "backup", "no backup since"),
    ({"backups": backups()}, "backup", "has no backup"),
    ({"faults": {"emmc": "junk"}}, "report", "`emmc`: junk"),
]


@pytest.mark.parametrize(("fields", "kind", "words"), WARNED, ids=[words for *_, words in WARNED])
def test_it_warns(fleet, fields, kind, words):
    fleet.reports["cp1"] = of_control_plane(**fields)
    ((found, _, message),) = fleet.warnings()
    assert found == kind and words in message and words in fleet.says().partition("\nWarning: ")[2]


@pytest.mark.parametrize(
    "fields",
    [
        {"emmc": Wear(used_percent=70)},
        {"temperatures": (Temperature(sensor="soc", celsius=85, limit=105),)},
        {"certificates": (certificate("ca", 370), certificate("kubelet", 35))},
        {"etcd": three(database_bytes=int(1.5 * GIB))},
        {"backups": backups(1.9)},
        {"backups": backups(keep=0)},
        {"backups": backups(), "bootstrapped_at": None},
    ],
)
def test_it_does_not_warn_too_early(fleet, fields):
    fleet.reports["cp1"] = of_control_plane(**fields)
    assert fleet.warnings() == []


def test_control_planes_are_judged_together(fleet):
    shared = {"etcd": three(), "certificates": (certificate("ca", 100),), "virtual_ip": "127.0.0.9"}
    fleet.reports |= {"cp1": of_control_plane(**shared, backups=backups(9)), "cp2": of_control_plane(**shared)}
    assert [kind for kind, *_ in fleet.warnings()] == ["virtual-ip", "authority"]
    assert "Virtual IP: 127.0.0.9 on cp2" in fleet.says()


def test_devices_that_are_away_give_no_report_or_are_in_the_installer(fleet):
    fleet.reports["cp1"] = Failure("cp1: the report has failed")
    fleet.reports["cp2"] = None
    fleet.statuses = {"cp2": DeviceStatus(installer=True), "w1": Unreachable("w1 does not answer at 127.0.0.3")}
    said = fleet.says()
    assert re.search(r"cp1 +control-plane +\S+ +v1\S+ +A +unknown\n", said) and "cp1: the report has failed" in said
    assert "in the installer" in said and said.count("w1 does not answer") == 1
    assert [warning[:2] for warning in fleet.warnings()] == [
        ("report", "cp1"),
        ("boot", "cp2"),
        ("unreachable", "w1"),
        ("control-planes", ""),
    ]


def test_a_boot_that_fails_and_lost_etcd_data_are_warnings(fleet):
    fleet.statuses["cp1"] = DeviceStatus(**RUNNING, etcd_lost="its data is gone; restore it")
    fleet.statuses["w1"] = DeviceStatus(release=NEW, last_failure="step 14 (runtime): no space")
    lost, boot = fleet.warnings()
    assert lost == ("etcd-data", "cp1", "its data is gone; restore it")
    assert boot[:2] == ("boot", "w1") and "no space. See `monok8s logs w1`" in boot[2]


def test_a_damaged_file_and_what_is_not_in_force_are_warnings(fleet):
    fleet.statuses["w1"] = DeviceStatus(**RUNNING, damage=("a is damaged; fix it",), not_in_force=("b is ignored",))
    assert fleet.warnings() == [("damage", "w1", "a is damaged; fix it"), ("not-in-force", "w1", "b is ignored")]


def test_deleted_crds_and_a_deleted_node_are_named_and_the_other_nodes_still_shown(fleet, monkeypatch):
    plane = node("cp1", labels={names.CONTROL_PLANE_LABEL: ""})
    monkeypatch.setattr(Keyring, "kubeconfig", "")
    monkeypatch.setattr(access, "connect", lambda _: SimpleNamespace(nodes=lambda: [plane], get=lambda *_: None))
    fleet.statuses = dict.fromkeys(fleet.reports, DeviceStatus(**RUNNING, member=True))
    assert [warning[:2] for warning in fleet.warnings()] == [("node", "w1"), ("crds", "")]
    assert re.search(r"cp1 .* Ready\n", fleet.says())


def test_what_a_node_waits_for_has_failed_at_or_has_left(fleet):
    fleet.statuses["cp1"] = DeviceStatus(**RUNNING, waiting="the clock is behind", chore_faults={"backups": "no\nroom"})
    fleet.statuses["w1"] = DeviceStatus(**RUNNING, retired=True)
    said = fleet.says()
    assert re.search(r"cp1 .* waiting: the clock is behind\nw1 .* retired", said)
    assert "Warning: cp1: its periodic task `backups` fails: no room" in said


def test_secrets_in_the_clear_are_a_warning(fleet):
    fleet.statuses["cp1"] = DeviceStatus(**RUNNING, plain_secrets=True)
    assert re.search(r"Warning: cp1: its etcd may hold Secrets in the clear.*`monok8s etcd encrypt`", fleet.says())


@pytest.mark.parametrize("options", ["--watch", "--watch 3s --json"])
def test_watching_shows_each_look_until_it_is_interrupted(fleet, monkeypatch, options):
    pauses = []

    def sleep(seconds):
        if pauses:
            raise KeyboardInterrupt
        pauses.append(seconds)
        fleet.statuses["w1"] = Unreachable("w1 does not answer")

    monkeypatch.setattr(status.time, "sleep", sleep)
    said = fleet.says(options, ending=130)
    if "--json" in options:
        assert (pauses, [len(json.loads(line)["warnings"]) for line in said.splitlines()]) == ([3], [0, 1])
    else:
        assert (pauses, said.count("RELEASE"), said.count("does not answer")) == ([10], 2, 1) and "\x1b" not in said


@pytest.mark.parametrize("seconds", ["0", "nan", "1.5", "9" * 30])
def test_a_wrong_pause_is_refused(fleet, seconds):
    assert "give whole seconds" in fleet.says(f"--watch {seconds}", ending=2)


def test_the_page_lists_every_kind():
    page = (Path(__file__).resolve().parents[4] / "docs/reference/monitoring.md").read_text()
    listed = re.findall(r"^\| `(\S+)`", page.partition("| Warns when |")[2].partition("\n\n")[0], re.MULTILINE)
    others = {"unreachable", "virtual-ip", "chore", "encryption", "end-of-life", "packages", *OF_NODES}
    assert set(listed) == {kind for _, kind, _ in WARNED} | others
