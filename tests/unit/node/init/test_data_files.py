"""Each file of `datafiles.checked` is damaged in each way, and the real supervisor then boots on it.

`ip`, `mount` and the steps that need a cluster are stood in for. tests/e2e/init/test_damaged_data.py has the real ones.
"""

import ast
import base64
import importlib
import json
import pkgutil
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from msgspec.structs import replace

import monok8s
from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.boot import disk as disks
from monok8s.boot import filesystems
from monok8s.boot.rules import bootstate, layout
from monok8s.cli import fleet
from monok8s.cli import nodespec as nodespec_command
from monok8s.cluster import kubelet_recovery, leave
from monok8s.cluster.kubeproxy import KubeProxy
from monok8s.cluster.rules.membership import Membership
from monok8s.config import localdns, nodespec
from monok8s.config.rules.changes import Profile
from monok8s.config.rules.settings import History, Order, Settings
from monok8s.config.rules.spec import NodeSpec, Update
from monok8s.config.sections import console, controlplane
from monok8s.config.sections.access import AuthorizedKeys
from monok8s.etcd.rules.backups import Schedule
from monok8s.etcd.rules.encryption import Key, Keyring
from monok8s.init import bootstrap, datafiles, periodic, repair, supervisor
from monok8s.init.rules import integrity
from monok8s.install import flash
from monok8s.install.rules.install import Seed
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import Network, NodeConfig
from monok8s.model.release import ReleaseInfo
from monok8s.model.slot import Slot
from monok8s.observe import status
from monok8s.release.rules.manifest import Catalog
from monok8s.runtime.rules.loaded import LoadedImages
from monok8s.system.machine import Machine, change_cluster_env, own_config
from monok8s.system.rules.network import Routes, bridge_cni
from monok8s.upgrade.host import journal, migrations
from monok8s.upgrade.rules.journal import Journal, Stage
from support.damage import DAMAGES
from unit.node.rig import BOARD, NEW, OLD, move_paths

ROOT = Path(monok8s.__file__).resolve().parents[2]
ADDRESS, GATEWAY = "192.0.2.10/24", "192.0.2.1"
CONFIG = NodeConfig(network=Network(hostname="cp1", management_cidr=ADDRESS, management_gateway=GATEWAY))
JOURNAL = Journal(stage=Stage.FINISHED, attempt="1", release=NEW, slot=Slot.A, from_release=OLD)
MEMBERSHIP = Membership(role="control-plane", node_name="cp1", kubeadm_release=NEW)
ON_DATA = ("/data", "/var", "/opt/monok8s/config", "/opt/cni", "/etc/kubernetes", "/etc/cni")
REPAIRED = [str(file.path) for file in datafiles.checked() if file.copied or file.rebuild]
COPIED = [str(file.path) for file in datafiles.checked() if file.copied]
PEM = b"-----BEGIN CERTIFICATE-----\n" + base64.encodebytes(bytes(range(256)) * 3) + b"-----END CERTIFICATE-----\n"


class Ended(BaseException):
    """The supervisor has nothing left to do but wait."""


def end(*_):
    raise Ended


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("host", "stack", "user", "release"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", folder / name], check=True)
    return {file.name: file.read_text() for file in folder.iterdir()}


def of_kubernetes(path):
    if path.suffix == ".conf":
        user = {"client-certificate-data": (data := base64.b64encode(PEM).decode()), "client-key-data": data}
        return yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "users": [{"name": "a", "user": user}]})
    if path.parent == paths.MANIFESTS:
        return yaml.safe_dump(
            {"kind": "Pod", "spec": {"containers": [{"image": "a" * 99}], "volumes": [{"name": "a"}]}}
        )
    if path.name == "config.yaml":
        return yaml.safe_dump({"apiVersion": "v1", "kind": "KubeletConfiguration", "staticPodPath": "/manifests"})
    return 'KUBELET_KUBEADM_ARGS="--node-ip=192.0.2.10"\n' if path.suffix == ".env" else PEM


class Node:
    """A control plane that has booted once."""

    def __init__(self, monkeypatch, root, keys):
        self.root, self.keys, self.commands = root, keys, []
        move_paths(monkeypatch, root)
        for module, name in (
            (nodespec, "STORED"),
            (nodespec, "HISTORY"),
            (nodespec, "RUNNING"),
            (localdns, "PROGRAMS"),
        ):
            monkeypatch.setattr(module, name, self.at(getattr(module, name)))
        # A command that misses its stand-in must not reach this machine.
        for program in ("ip", "reboot"):
            files.write(root / "refused" / program, "#!/bin/sh\nexit 1\n", 0o755)
        monkeypatch.setenv("PATH", str(root / "refused"), prepend=":")
        monkeypatch.setattr(files.os, "fsync", lambda _: None)
        monkeypatch.setattr(filesystems, "run", self._mount)
        monkeypatch.setattr("monok8s.system.network.run", lambda *command: self.commands.append(command))
        monkeypatch.setattr(leave, "run", lambda *command: self.commands.append(command))
        monkeypatch.setattr(bootstrap, "_report", lambda *_: None)
        monkeypatch.setattr(periodic, "begin", lambda: None)
        monkeypatch.setattr(console, "set_password", lambda _: None)
        monkeypatch.setattr(supervisor.boards, "begin", lambda _: None)
        monkeypatch.setattr(nodespec, "watch", end)
        monkeypatch.setattr(supervisor, "time", SimpleNamespace(sleep=end, monotonic=lambda: 0))
        for name in bootstrap.STEPS.keys() - {"address", "recover", "migrations"}:
            monkeypatch.setitem(bootstrap.STEPS, name, lambda _: None)
        monkeypatch.setitem(bootstrap.STEPS, "cluster", bootstrap.join.action)
        self._flash()
        self._form()
        self.boot()
        assert (paths.BOOTSTRAPPED.exists(), repair.warnings()) == (True, [])

    def at(self, path):
        return self.root / Path(path).relative_to("/")

    def _flash(self):
        keys = self.keys
        files.save(paths.RELEASE, ReleaseInfo(id=NEW, board=BOARD, images={}))
        files.write(paths.BOOT_ID, "boot")
        files.write(paths.DISK, b"")
        with paths.DISK.open("r+b") as disk:
            disk.truncate(layout.fixed("kernelA").start)
        with disks.opened(paths.DISK) as disk:
            disk.set_boot_state(bootstate.BootState(Slot.A, None, "install"))
        authorized = (keys["stack.pub"].strip(), keys["user.pub"].strip())
        request = SimpleNamespace(
            cluster_env=clusterenv.render(CONFIG),
            host_key=keys["host"],
            authorized_keys=authorized,
            release_key=keys["release.pub"].strip(),
        )
        flash._lay_out_data(self.at("/data"), request)
        paths.CLUSTER_ENV.parent.parent.mkdir(parents=True)
        self.at("/data/config").rename(paths.CLUSTER_ENV.parent)
        flashed = Seed(authorized_key="\n".join(authorized), host_key=keys["host"], address=ADDRESS, gateway=GATEWAY)
        files.save(paths.DISK.with_name("boot") / "boot/seed.json", flashed)

    def _form(self):
        for path, document in {
            paths.JOURNAL: JOURNAL,
            paths.MEMBERSHIP: MEMBERSHIP,
            paths.MIGRATIONS_DONE: migrations.Done(migrations=("1.34/a",)),
            paths.REPOSITORY / names.CATALOG: Catalog(),
            paths.BACKUP_SCHEDULE: Schedule(),
            nodespec.STORED: Order(settings=Settings(kubelet={"maxPods": 50})),
            nodespec.HISTORY: History(),
            paths.SETTINGS_UNDO: controlplane.Change(tried={}, files={}),
            paths.KUBE_PROXY_UNDO: KubeProxy(),
            paths.LOADED_IMAGES: LoadedImages(),
            paths.ROUTES: Routes(via={"10.244.1.0/24": "192.0.2.11"}),
            paths.CONTROL_PLANES: kubelet_recovery.ControlPlanes(addresses=("192.0.2.10",)),
        }.items():
            files.save(path, document)
        files.write(paths.CNI_CONFIG, json.dumps(bridge_cni("10.244.0.0/24", 1500)))
        files.write(paths.ENCRYPTION, Keyring(writes=Key(number=1, secret="c2VjcmV0" * 5)).text(), 0o600)
        files.write(paths.SAVED_TIME, "1800000000\n")
        for file in datafiles._of_kubernetes():
            files.write(file.path, of_kubernetes(file.path))
        assert [file.path for file in datafiles.checked() if not file.path.exists()] == [], "give each a sample here"

    def _mount(self, program, *arguments):
        if program == "mount":
            shutil.copytree(*arguments[-2:], dirs_exist_ok=True)
        else:
            shutil.rmtree(arguments[0] / "boot")

    def boot(self):
        shutil.rmtree(paths.RUN, ignore_errors=True)
        files.write(paths.SLOT, "A\n")
        self.commands.clear()
        with pytest.raises(Ended):
            supervisor.supervise()

    @property
    def status(self):
        return status.current()

    def assert_reachable(self):
        assert {command[3] for command in self.commands if command[:2] == ("ip", "address")} == {ADDRESS}
        assert ("ip", "route", "replace", "default", "via", GATEWAY, "dev", "eth0") in self.commands
        assert paths.HOST_KEY.read_text() == self.keys["host"]
        assert paths.HOST_KEY.stat().st_mode & 0o777 == 0o600
        assert paths.AUTHORIZED_KEYS.read_text().splitlines()[0] == self.keys["stack.pub"].strip()


@pytest.fixture
def node(monkeypatch, tmp_path, keys):
    return Node(monkeypatch, tmp_path, keys)


def spoil(path, damage):
    path.write_bytes(DAMAGES[damage](path.read_bytes()))


def paths_in_the_source():
    """Constants, and expressions such as `paths.STATE / "name"` or `Path("/var/name")`."""
    for module in pkgutil.walk_packages(monok8s.__path__, "monok8s."):
        loaded = importlib.import_module(module.name)
        yield from (value for value in vars(loaded).values() if isinstance(value, Path))
        for node in ast.walk(ast.parse(Path(loaded.__file__).read_text())):
            match node:
                case ast.BinOp(ast.Attribute(ast.Name("paths"), name), ast.Div(), ast.Constant(str(child))):
                    yield getattr(paths, name) / child
                case ast.Call(ast.Name("Path"), [ast.Constant(str(text))]):
                    yield Path(text)


def test_every_path_on_data_that_the_source_names_is_listed():
    checked, unchecked = [file.path for file in datafiles.checked()], datafiles.unchecked()
    named = {path for path in paths_in_the_source() if any(map(path.is_relative_to, ON_DATA))}
    assert {paths.JOURNAL, nodespec.STORED, paths.STATE / "data-repairs"} <= named
    unlisted = [
        str(path)
        for path in named
        if not any(map(path.is_relative_to, unchecked)) and not any(file.is_relative_to(path) for file in checked)
        # A link to /run, this checkout, and the stem of a key pair.
        if not any(map(path.is_relative_to, ("/var/run", ROOT))) and path.with_suffix(".crt") not in checked
    ]
    assert not unlisted, "add each to node-runtime/monok8s/init/datafiles.py"


def test_every_file_that_a_flash_writes_is_listed(node):
    written = {file for top in ON_DATA for file in node.at(top).rglob("*") if file.is_file()}
    assert {file for file in written if not file.is_relative_to(paths.COPIES)} == {f.path for f in datafiles.checked()}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", REPAIRED)
def test_with_one_damaged_file_the_node_is_reachable_and_recovers(node, name, damage):
    file = next(file for file in datafiles.checked() if file.path == node.at(name))
    before = file.path.read_bytes()
    spoil(file.path, damage)
    assert [said for said in node.status.damage if said.startswith(f"{file.path} is damaged; ")]
    node.boot()
    node.assert_reachable()
    if file.copied:
        assert file.path.read_bytes() == before
        (said,) = node.status.damage
        assert f"has been repaired. The damaged file is now {paths.DAMAGED / file.path.name}" in said
        (paths.DAMAGED / file.path.name).unlink()
    assert (repair.warnings(), paths.BOOTSTRAPPED.exists()) == ([], True)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_file_that_cannot_be_repaired_is_named_with_its_fix(node, damage):
    others = [file for file in datafiles.checked() if not (file.copied or file.rebuild)]
    for file in others:
        spoil(file.path, damage)
    node.boot()
    node.assert_reachable()
    assert others and node.status.damage == tuple(f"{file.path} is damaged; {file.fix}" for file in others)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", COPIED)
def test_with_its_copy_damaged_too_the_node_is_still_reachable(node, name, damage):
    file = next(file for file in datafiles.checked() if file.path == node.at(name))
    for each in (file.path, files.copy_of(file.path)):
        spoil(each, damage)
    node.boot()
    node.assert_reachable()
    assert repair.faults() == ([] if file.rebuild else [f"{file.path} is damaged; {file.fix}"])
    assert node.status.member
    assert node.status.bootstrapped == (file.path != paths.CLUSTER_ENV)


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_copies_change_no_file_and_are_made_again(node, damage):
    copies = {copy: copy.read_bytes() for copy in paths.COPIES.rglob("*") if copy.is_file()}
    assert len(copies) == len(COPIED)
    for copy in copies:
        spoil(copy, damage)
    node.boot()
    assert ({copy: copy.read_bytes() for copy in copies}, node.status.damage) == (copies, ())


@pytest.mark.parametrize("damage", DAMAGES)
def test_with_every_file_damaged_the_node_can_still_be_sent_to_its_reinstall(node, damage):
    for file in (file for top in ON_DATA for file in node.at(top).rglob("*") if file.is_file()):
        spoil(file, damage)
    node.boot()
    node.assert_reachable()
    assert "cluster.env is damaged; correct it on the node, or raise" in node.status.last_failure
    fleet._leave(SimpleNamespace(task="rescue"))
    with disks.opened(paths.DISK) as disk:
        assert bootstate.choose(disk.read_record, disk.erase_record) is None


def test_status_tells_that_etcds_data_is_gone(node):
    assert not paths.ETCD.exists()
    assert "is gone, and an empty etcd is not started" in node.status.etcd_lost
    (paths.MANIFESTS / "etcd.yaml").unlink()
    assert node.status.etcd_lost == ""


def test_a_cluster_env_that_is_cut_anywhere_is_found(node):
    whole = paths.CLUSTER_ENV.read_bytes()
    # Only the last line's end is no loss.
    assert [size for size in range(len(whole)) if integrity.cluster_env(whole[:size], whole)] == [len(whole) - 1]


def test_a_garbled_name_does_not_pass_for_a_later_releases_key(node):
    paths.CLUSTER_ENV.write_text(paths.CLUSTER_ENV.read_text().replace("MGMT_ADDRESS", "MGMT_ADDRESQ"))
    node.boot()
    node.assert_reachable()
    assert own_config() == CONFIG


def test_one_wrong_letter_in_the_stacks_key_or_the_host_key_is_found(node):
    for path, place in ((paths.AUTHORIZED_KEYS, 60), (paths.HOST_KEY, 270)):
        content = bytearray(path.read_bytes())
        content[place] = ord("B") if content[place] == ord("A") else ord("A")
        path.write_bytes(content)
    repair.run()
    node.assert_reachable()


@pytest.mark.parametrize("damage", DAMAGES)
def test_new_keys_are_not_stored_behind_a_damaged_first_line(node, monkeypatch, damage):
    update = Update(profile=Profile(authorized_keys=(node.keys["release.pub"].strip(),)))
    monkeypatch.setattr(nodespec_command.shell, "request", lambda _: update)
    monkeypatch.setattr(nodespec_command.signal, "signal", lambda *_: None)
    monkeypatch.setattr(nodespec, "apply", lambda machine, _: AuthorizedKeys().store(machine, update.over(NodeSpec())))
    spoil(paths.AUTHORIZED_KEYS, damage)
    nodespec_command._put(SimpleNamespace())
    # A later repair must not bring back the revoked key.
    repair.run()
    assert paths.AUTHORIZED_KEYS.read_text() == node.keys["stack.pub"] + node.keys["release.pub"]


def test_missing_keys_and_a_missing_cluster_env_come_back(node):
    for file in datafiles.checked():
        if file.required:
            file.path.unlink()
    node.boot()
    node.assert_reachable()
    assert (repair.faults(), node.status.bootstrapped) == ([], True)


def test_edits_by_hand_stay_and_a_revoked_key_does_not_come_back(node):
    paths.AUTHORIZED_KEYS.write_text(node.keys["stack.pub"])
    paths.CLUSTER_ENV.write_text(paths.CLUSTER_ENV.read_text() + "MKS_NODE_LABELS=a=b\n")
    node.boot()
    paths.CLUSTER_ENV.write_text(clusterenv.render(CONFIG))
    node.boot()
    assert (own_config(), node.status.damage) == (CONFIG, ())
    for damaged in ([paths.AUTHORIZED_KEYS], [paths.AUTHORIZED_KEYS, files.copy_of(paths.AUTHORIZED_KEYS)]):
        for file in damaged:
            spoil(file, "empty")
        node.boot()
        assert paths.AUTHORIZED_KEYS.read_text().split() == node.keys["stack.pub"].split()


def test_a_running_node_leaves_a_cluster_env_that_is_being_edited_alone(node):
    paths.CLUSTER_ENV.write_text("MKS_HOSTNAME='")
    repair.run()
    assert paths.CLUSTER_ENV.read_text() == "MKS_HOSTNAME='"
    assert "`ctl repair`" in node.status.damage[0]


def test_a_repair_gives_what_was_last_written(node):
    journal.update(etcd_served=True)
    change_cluster_env({"MKS_NODE_LABELS": "a=b"})
    for path in (paths.JOURNAL, paths.CLUSTER_ENV):
        spoil(path, "truncate")
    node.boot()
    assert (journal.read(), own_config().node_labels) == (replace(JOURNAL, etcd_served=True), {"a": "b"})


def test_a_trial_whose_journal_is_lost_goes_no_further_than_its_address(node):
    files.write(paths.ON_TRIAL, "")
    files.copy_of(paths.JOURNAL).unlink()
    spoil(paths.JOURNAL, "truncate")
    node.boot()
    node.assert_reachable()
    assert not node.status.bootstrapped and "journal.json cannot be read" in node.status.last_failure


def test_a_document_of_a_later_format_is_not_replaced(node):
    paths.JOURNAL.write_text('{"format": 2}')
    node.boot()
    node.assert_reachable()
    assert paths.JOURNAL.read_text() == '{"format": 2}' and "use a newer monok8s" in node.status.last_failure


def test_a_hold_does_not_keep_the_node_off_the_network(node):
    files.write(paths.HOLD, "")
    node.boot()
    node.assert_reachable()
    assert not node.status.bootstrapped


def test_any_error_of_a_step_reaches_status_without_the_files_text(node, monkeypatch):
    monkeypatch.setitem(bootstrap.STEPS, "kubelet", lambda _: yaml.safe_load("key: [hunter2"))
    node.boot()
    assert "(kubelet): ParserError" in node.status.last_failure and "hunter2" not in node.status.last_failure


def test_where_all_is_well_nothing_is_written(node):
    def written():
        return {file: file.stat().st_ino for top in ON_DATA for file in node.at(top).rglob("*")}

    before = written()
    node.boot()
    repair.run()
    assert written() == before


def test_a_reset_leaves_no_copy_of_what_it_removes(node):
    spoil(nodespec.STORED, "truncate")
    node.boot()
    nodespec.STORED.unlink()
    repair.forget()
    assert not [file for file in node.at("/data").rglob("*") if file.name == nodespec.STORED.name]


def test_a_later_releases_key_is_refused_only_in_a_file_that_a_person_hands_in(node):
    change_cluster_env({"MKS_OF_A_LATER_RELEASE": "1"})
    node.boot()
    assert (node.status.bootstrapped, node.status.damage) == (True, ())
    assert "MKS_OF_A_LATER_RELEASE is not a key" in node.status.not_in_force[0]
    change_cluster_env({"MKS_NODE_LABELS": "a=b"})
    assert "MKS_OF_A_LATER_RELEASE=1" in paths.CLUSTER_ENV.read_text()
    with pytest.raises(Failure, match="MKS_OF_A_LATER_RELEASE is not a key"):
        Machine.this(paths.CLUSTER_ENV)
