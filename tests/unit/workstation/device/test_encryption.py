"""The order in which control planes get a key. tests/e2e/etcd/test_encryption.py cuts the real ones' power."""

import itertools
from types import SimpleNamespace

import pytest

from monok8s.base.errors import Failure
from monok8s.etcd.rules import encryption as rules
from monok8s.etcd.rules.encryption import Key, Keyring, State
from monok8s.etcd.rules.quorum import Member
from monok8s.observe.status import DeviceStatus
from monok8s_pulumi.device import encryption
from monok8s_pulumi.device.encryption import Outcome
from unit.node.rig import PowerCut


class Plane:
    def __init__(self, cluster, name, keyring):
        self.cluster, self.name, self.ssh, self.protocol, self.is_users = cluster, name, self, 1, False
        self.file, self.in_use, self.running = keyring, bool(keyring), keyring or Keyring()

    def status(self):
        return DeviceStatus(protocol=self.protocol, bootstrapped=True)

    def etcd_members(self):
        return [Member(name=plane.name, id="1", address="a") for plane in self.cluster.planes]

    def ask(self, *_):
        loaded = self.in_use and self.running.covers(self.file)
        return State(is_users=self.is_users, keyring=self.file, in_use=self.in_use, loaded=loaded)

    def restart(self):
        self.running = self.file if self.in_use else Keyring()

    def run(self, *command, request, relay):
        if next(self.cluster.calls) == self.cluster.cut_at:
            raise PowerCut
        match command[-1]:
            case "store":
                self.file = rules.parse(request.text().encode())
            case "announce":
                self.cluster.announced = True
            case "load":
                self.in_use = True
                self.restart()
            case "rewrite":
                self.cluster.stored = {self.running.writes}
        self.cluster.write_and_read()


def cluster_of(keyring=None, cut_at=None):
    cluster = SimpleNamespace(calls=itertools.count(), cut_at=cut_at, announced=bool(keyring), stored=set())
    cluster.planes = [Plane(cluster, f"cp{number}", keyring) for number in (1, 2, 3)]

    def write_and_read():
        cluster.stored |= {plane.running.writes for plane in cluster.planes}
        assert all(cluster.stored - {None} <= set(plane.running.keys) for plane in cluster.planes)

    cluster.write_and_read = write_and_read
    return cluster


@pytest.mark.parametrize("first", [None, Keyring(writes=Key.after(()), finished=True)], ids=["plain", "rotation"])
@pytest.mark.parametrize("restarted", range(3))
def test_wherever_it_is_cut_every_server_reads_all_and_the_next_run_finishes(first, restarted):
    for cut_at in itertools.count():
        cluster = cluster_of(first, cut_at)
        try:
            encryption.ensure(cluster.planes, rotate=True)
        except PowerCut:
            # As an upgrade does, which writes the manifest from kubeadm-config.
            (plane := cluster.planes[restarted]).in_use = cluster.announced
            plane.restart()
            cluster.write_and_read()
            assert encryption.ensure(cluster.planes, rotate=True) is Outcome.ENCRYPTED
        else:
            break
        finally:
            (keyring,) = {plane.file for plane in cluster.planes}
            assert (keyring.finished, keyring.also_reads, cluster.stored) == (True, (), {keyring.writes})
            assert keyring.writes.number == (2 if first else 1)
    assert cut_at > 15


@pytest.mark.parametrize(("field", "value", "outcome"), [("protocol", 0, "NOT_YET"), ("is_users", True, "USERS")])
def test_an_old_release_or_a_users_own_key_on_any_node_changes_nothing(field, value, outcome):
    cluster = cluster_of(cut_at=0)
    setattr(cluster.planes[2], field, value)
    assert encryption.ensure(cluster.planes) is Outcome[outcome]


def test_a_control_plane_that_is_no_device_stops_it():
    with pytest.raises(Failure, match="cp3 is a control plane too"):
        encryption.ensure(cluster_of(cut_at=0).planes[:2])


def test_a_users_edit_of_the_file_is_theirs_and_no_damage():
    ours = Keyring(writes=(key := Key.after(())), finished=True).text().encode()
    edited = ours.replace(b"  - secretbox:", b"  - aescbc: {keys: [{name: a, secret: Yg==}]}\n  - secretbox:")
    assert (edited != ours, rules.parse(edited), rules.is_intact(edited, ours)) == (True, None, True)
    assert not rules.is_intact(ours.replace(key.secret[:8].encode(), b"AAAAAAAA"), ours)
    assert key.secret not in repr(rules.parse(ours))
