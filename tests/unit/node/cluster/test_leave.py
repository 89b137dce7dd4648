import pytest

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate
from monok8s.cluster import leave
from monok8s.cluster.rules.membership import Membership


def next_slot():
    with disks.opened(paths.DISK) as disk:
        return bootstate.choose(disk.read_record, disk.erase_record)


def test_a_holder_of_etcd_goes_to_its_rescue_system_only_once_it_has_been_retired(rig, monkeypatch):
    monkeypatch.setattr(leave, "run", rig.done.append)
    files.save(paths.MEMBERSHIP, Membership(role="control-plane", kubeadm_release=rig.machine.release.id))
    with pytest.raises(Failure, match="no other control plane has taken its place"):
        leave.to_rescue(rig.machine)
    assert (next_slot().slot, rig.done) == (rig.home, [])
    files.write(paths.RETIRED, "")
    leave.to_rescue(rig.machine)
    assert (next_slot(), rig.done) == (None, ["reboot"])
