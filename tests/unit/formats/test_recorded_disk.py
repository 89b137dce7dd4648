"""A disk that a released monok8s flashed and upgraded, and the documents that it kept there."""

import base64
import io
import json
import os

import pytest
from msgspec.structs import replace

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot.rules import bootstate, layout
from monok8s.cluster.kubelet_recovery import ControlPlanes
from monok8s.cluster.rules.membership import Membership
from monok8s.config.rules.changes import Profile
from monok8s.config.rules.settings import History, Order
from monok8s.etcd.rules.backups import Schedule
from monok8s.install import flash
from monok8s.install.rules import install
from monok8s.install.rules.install import Seed
from monok8s.model import clusterenv
from monok8s.model.initreport import InitReport
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.system.rules.network import Routes
from monok8s.upgrade.host.migrations import Done
from monok8s.upgrade.rules.journal import Journal
from monok8s_pulumi.workstation.keys import StackKeys
from support.bundles import PATH, make_bundle, output, tool
from support.recorded import lost, of_each_release, recorded

pytestmark = of_each_release
OURS = install.Identity(stack="0123456789abcdef", device="w1", generation=3)
CHOICES = {"flashed": (Slot.A, False), "armed": (Slot.B, True), "committed": (Slot.B, False), "bad": (Slot.A, False)}


@pytest.fixture
def noted(commit):
    return recorded(commit, "disk")


def sectors(noted, moment):
    return {
        int(start): base64.b64decode(text).ljust(512, b"\0")
        for start, text in (noted["flashed"] | noted[moment]).items()
    }


@pytest.fixture
def rebuild(noted, tmp_path, monkeypatch):
    tool("wipefs")
    monkeypatch.setenv("PATH", PATH)
    monkeypatch.setattr(os, "sync", lambda: None)

    def rebuild(moment):
        with (tmp_path / "disk").open("wb") as file:
            file.truncate(noted["size"])
            for start, content in sectors(noted, moment).items():
                os.pwrite(file.fileno(), content, start)
        return tmp_path / "disk"

    yield rebuild
    (tmp_path / "disk").unlink(missing_ok=True)


def flash_as(identity, path, noted):
    bundle, data = make_bundle(), noted["data"]
    request = install.FlashRequest(
        claim=install.Claim(identity=identity, disk=str(path)),
        manifest=bundle.manifest,
        cluster_env=data["config/cluster.env"],
        host_key=data["ssh/host_key"],
        authorized_keys=tuple(data["ssh/authorized_keys"].splitlines()),
        release_key=data["config/release.pub"].strip(),
    )
    flash.flash(request, io.BytesIO(bundle.stream))


@pytest.mark.parametrize("moment", CHOICES)
def test_the_installer_keeps_it_and_the_same_slot_starts(rebuild, noted, moment):
    os.utime(path := rebuild(moment), (0, 0))
    flash_as(OURS, path, noted)
    with pytest.raises(Failure, match="holds the device w1 of another stack"):
        flash_as(replace(OURS, stack="other"), path, noted)
    assert path.stat().st_mtime == 0
    with disks.opened(path) as disk:
        assert bootstate.choose(disk.read_record, disk.erase_record) == CHOICES[moment]


def test_its_partitions_are_where_an_upgrade_writes(rebuild, noted):
    table = json.loads(output("sfdisk", "--json", rebuild("flashed")))["partitiontable"]["partitions"]
    found = [(row["name"], row["start"] * 512, row["size"] * 512) for row in table]
    assert found == [*map(layout.fixed, layout.NAMES[:-1]), layout.data(noted["size"])]


def test_a_hop_writes_the_records_that_its_boot_script_reads(rebuild, noted):
    """No upgrade replaces that script."""
    with disks.opened(rebuild("flashed")) as disk:

        def is_as_when(moment):
            return all(disk.read(start, 512) == content for start, content in sectors(noted, moment).items())

        disk.write_record(bootstate.TRIAL, bootstate.trial_mark(Slot.B))
        assert is_as_when("armed")
        disk.set_boot_state(disk.boot_state()._replace(committed=Slot.B, fallback=Slot.A))
        assert is_as_when("committed")
        disk.write_record(bootstate.BAD[Slot.B], bootstate.bad_mark(Slot.B))
        assert is_as_when("bad")


def test_a_flash_still_puts_its_files_where_it_has_them(rebuild, noted):
    flash_as(replace(OURS, generation=4), path := rebuild("flashed"), noted)
    data = f"{path}?offset={layout.data(noted['size']).start}"
    now = {name: output("debugfs", "-R", f"cat /{name}", data).decode() for name in noted["data"]}
    assert lost(noted["data"], now) == ["/machine-id"] and len(now["machine-id"]) == 33


def test_its_cluster_env_means_the_same(noted):
    node = clusterenv.parse(noted["data"]["config/cluster.env"].encode(), "cluster.env")
    assert lost(noted["node"], json.loads(documents.encode(node))) == []


# By the name of the type that wrote the document.
READERS = {
    kind.__name__: kind
    for kind in (
        Journal,
        Membership,
        Routes,
        ReleaseInfo,
        Seed,
        StackKeys,
        Order,
        History,
        InitReport,
        Done,
        Schedule,
        Profile,
        ControlPlanes,
    )
}


def test_no_field_of_its_documents_is_lost(commit):
    stored = {name: fields for name, fields in recorded(commit, "documents").items() if ":" in name}
    read = {name: documents.decode(json.dumps(stored[name]), READERS[name.partition(":")[2]], name) for name in stored}
    assert len(read) >= 6 and lost(stored, json.loads(documents.encode(read))) == []


def test_its_stacks_seeds_give_the_keys_that_it_trusts(commit):
    stored = recorded(commit, "documents")
    keys = documents.decode(json.dumps(stored["monok8s_pulumi.workstation.keys:StackKeys"]), StackKeys, "the keys")
    pairs = {"access": keys.access, "release": keys.release, "installer": keys.installer, "w1": keys.host("w1")}
    assert {name: pair.public for name, pair in pairs.items()} == stored["public keys"]
