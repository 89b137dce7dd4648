"""`keys new`, `flash` and `publish`, and the other commands on a file of keys. Builds and SSH are stood in for."""

import json
from pathlib import Path

import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.install.rules import install
from monok8s.model import clusterenv
from monok8s.model.versions import Version
from monok8s.observe.status import DeviceStatus
from monok8s.release import signatures
from monok8s.release.rules.manifest import Catalog, Manifest, parse_catalog
from monok8s_pulumi.build import bundles
from monok8s_pulumi.build.media import medium
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.steps import prepare
from monok8s_pulumi.workstation.keys import read
from support.bundles import make_bundle
from unit.workstation.fakes import KEYS
from unit.workstation.stackless import JOIN, TOKEN

PLANE = "MKS_HOSTNAME=cp1\nMKS_MGMT_ADDRESS=192.168.7.2/24\n"
WORKER = f"MKS_CLUSTER_ROLE=worker\nMKS_HOSTNAME=host\nMKS_NODE_NAME=w1\nMKS_MGMT_ADDRESS=192.168.7.3/24\n{JOIN}"


class Board:
    """Answers in place of SSH."""

    def __init__(self):
        self.request, self.holds_data, self.last_failure = None, False, ""
        self.commands, self.addresses = [], set()

    def run(self, connection, *command, request=None, then=(), relay=False):
        self.commands.append(command)
        self.addresses.add(connection.host.address)
        match command:
            case ("ctl", "status") if not self.request:
                return documents.encode(DeviceStatus(installer=True))
            case ("ctl", "status"):
                disk = install.Install(identity=self.request.claim.identity, nonce="n", finished=True)
                progress = {"bootstrapped": not self.last_failure, "last_failure": self.last_failure}
                return documents.encode(DeviceStatus(install=disk, release=self.request.manifest.id, **progress))
            case ("ctl", "installer", "check"):
                survey = install.Survey(install=None, holds_data=self.holds_data, fingerprint="disk-0123456789ab")
                return install.judge(request, survey).name.encode()
            case ("ctl", "installer", "flash"):
                self.request = request
            case ("cat", file):
                return self.request.cluster_env.encode() if file.endswith(".env") else b"the kubeconfig\n"
            case ("ctl", "depot", "lacks"):
                images = documents.decode(request.manifest, Manifest, "it").files
                return documents.encode({image.file: [(0, image.file_size)] for image in images})
            case ("ctl", "depot", _):
                self.uploaded = request and (request, b"".join(then))
                return documents.encode(Catalog())
        return b""


@pytest.fixture
def board(monkeypatch, clock):
    board = Board()
    monkeypatch.setattr(Connection, "run", lambda *arguments, **options: board.run(*arguments, **options))
    return board


@pytest.fixture
def monok8s(stackless_run, board, monkeypatch, tmp_path):
    def built(recipe, board, *_):
        bundle, folder = make_bundle(recipe.id, board), tmp_path / "built" / recipe.id
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in (bundle.packed | {"manifest.json": bundle.manifest_bytes}).items():
            (folder / name).write_bytes(content)
        return folder

    monkeypatch.setattr(bundles, "built", built)
    monkeypatch.setattr(prepare, "make_builder", lambda _: "")
    Path("cp1.env").write_text(PLANE)
    Path("w1.env").write_text(WORKER)
    return lambda line: stackless_run(line, MONOK8S_KEYS="keys.json")


def test_new_keys_are_the_owners_alone_and_never_replace_any(monok8s):
    assert monok8s("keys new new.json") == 0
    made = read(Path("new.json"))
    assert made != KEYS and Path("new.json").stat().st_mode & 0o777 == 0o600
    assert "new.json exists" in monok8s("keys new new.json")
    assert read(Path("new.json")) == made


def test_a_device_gets_its_file_as_it_is_and_the_token_is_in_no_command(monok8s, board, caplog, capsys):
    Path("mine.pub").write_text(f"# me\r\n{KEYS.installer.public} me\r\n")
    assert monok8s("flash w1.env --authorized-keys mine.pub") == 0
    node = clusterenv.parse(board.request.cluster_env.encode(), "")
    assert clusterenv.differences(node, clusterenv.parse(WORKER.encode(), "")) == {"MKS_NODE_LABELS": ""}
    assert node.init_control_plane and node.bootstrap_token == TOKEN
    assert board.request.authorized_keys == (KEYS.access.public, f"{KEYS.installer.public} me")
    assert TOKEN not in f"{board.commands} {caplog.text} {capsys.readouterr()} {Path('keys.devices.json').read_text()}"


def test_it_is_reached_at_its_management_address_whatever_it_advertises(monok8s, board):
    Path("cp1.env").write_text(PLANE + "MKS_APISERVER_ADVERTISE_ADDRESS=192.168.8.2\n")
    assert (monok8s("flash cp1.env"), board.addresses) == (0, {"192.168.7.2"})


def test_the_files_version_is_the_one_that_is_flashed(monok8s, board):
    Path("cp1.env").write_text(PLANE + "MKS_KUBERNETES_VERSION=v1.33.4\n")
    assert "would refuse the 1.34.3" in monok8s("flash cp1.env --kube-version 1.34.3")
    assert monok8s("flash cp1.env") == 0 and board.request.manifest.id.startswith("v1.33.4+")


def test_a_refusal_names_the_option_that_ends_it(monok8s, board):
    board.holds_data = True
    assert "set --wipe to disk-0123456789ab" in monok8s("flash cp1.env")
    assert monok8s("flash cp1.env --wipe disk-0123456789ab") == 0
    assert "start it into the installer and run this again" in monok8s("flash cp1.env --generation 2")


def test_a_running_device_is_not_said_to_have_taken_a_changed_file(monok8s):
    monok8s("flash cp1.env")
    assert monok8s("flash cp1.env") == 0
    Path("cp1.env").write_text(PLANE + "MKS_CLUSTER_NAME=other\n")
    assert "keeps its own MKS_CLUSTER_NAME. Nothing was written" in monok8s("flash cp1.env")


def test_a_failed_bootstrap_is_reported_and_the_device_can_be_reached(monok8s, board):
    board.last_failure = "step 16 (cluster): the token has expired"
    assert "w1 is flashed, and keeps trying to start: step 16" in monok8s("flash w1.env")
    assert list(json.loads(Path("keys.devices.json").read_text())["devices"]) == ["w1"]


@pytest.mark.parametrize(
    ("more", "options", "words"),
    [
        ("MKS_MGMT_GATEWAY=10.9.9.1", "", "MKS_MGMT_GATEWAY: 10.9.9.1 is not another host"),
        ("MKS_MGMT_ADDRESS=10.244.0.5/24", "", "MKS_POD_SUBNET: 10.244.0.0/16 overlaps"),
        ("MKS_MGMT_ADDRESS=192.168.7.1/24", "--board lab", "MKS_MGMT_ADDRESS: 192.168.7.1 is the workstation's"),
        ("MKS_HOSTNAM=a", "", "cp1.env, line 3: MKS_HOSTNAM is not a key"),
        ("", "--wipe yes", "--wipe: "),
        ("", "--authorized-keys keys.json", "--authorized-keys[0]: "),
        ("", "--keys absent.json", "monok8s keys new absent.json"),
        ("", "--stack dev", "flashed by `pulumi up`"),
    ],
)
def test_a_mistake_touches_no_device(monok8s, board, more, options, words):
    Path("cp1.env").write_text(PLANE + more)
    assert words in monok8s(f"flash cp1.env {options}")
    assert board.commands == []


def test_a_flashed_device_is_known_and_any_other_by_its_file(monok8s, board, capsys):
    assert "no device is known" in monok8s("kubeconfig")
    monok8s("flash cp1.env")
    assert monok8s("kubeconfig") == 0
    assert Path(capsys.readouterr().out.splitlines()[-1]).read_text() == "the kubeconfig\n"
    assert "there is no device w1; name cp1" in monok8s("publish --depot w1")
    assert monok8s("publish --depot w1 --env-file w1.env") == 0
    upload, images = board.uploaded
    manifest = signatures.verified(upload.manifest, upload.signature, KEYS.release.public)
    assert images == make_bundle(manifest.id).stream and "192.168.7.3" in board.addresses


def test_workers_of_someone_elses_cluster_use_the_users_kubeconfig(monok8s, monkeypatch, capsys):
    monkeypatch.setenv("KUBECONFIG", "theirs")
    assert "set KUBECONFIG" in monok8s("kubeconfig --env-file w1.env")
    Path("theirs").write_text("theirs\n")
    assert monok8s("kubeconfig --env-file w1.env") == 0
    assert Path(capsys.readouterr().out.strip()).read_text() == "theirs\n"


def test_a_medium_carries_the_files_keys_for_the_board_of_build_env(monok8s, monkeypatch):
    made = []

    def write(folder, seed, _, out):
        made.append((folder.board.name, seed.authorized_key))
        (out / "installer.img").touch()

    monkeypatch.setattr(medium, "write", write)
    Path("build.env.work").write_text("BOARD=qemu\n")
    assert (monok8s("media usb --output stick.img"), made) == (0, [("qemu", KEYS.access.public)])


def test_a_folder_lists_each_release_once_with_files_that_a_node_accepts(monok8s):
    for version in ("1.33.4", "1.34.3", "1.33.4"):
        assert monok8s(f"publish www --kube-version {version}") == 0
    catalog = parse_catalog(Path("www/catalog.json").read_bytes())
    assert [release.version.bare for release in catalog.ids] == ["1.33.4", "1.34.3"]
    for entry in catalog.releases:
        held = {file.name: file.read_bytes() for file in Path("www", entry.url).iterdir()}
        manifest = signatures.verified(held.pop("manifest.json"), held.pop("manifest.json.sig"), KEYS.release.public)
        assert (manifest.id, held) == (entry.id, make_bundle(entry.id).packed)
        with pytest.raises(Failure, match="not signed"):
            signatures.verified(b"{}", Path("www", entry.url, "manifest.json.sig").read_bytes(), KEYS.release.public)


def test_boards_that_are_published_in_turn_end_under_one_id(monok8s):
    def newest():
        catalog = parse_catalog(Path("www/catalog.json").read_bytes())
        return catalog.resolve("1.34.3"), {e.board for e in catalog.releases if e.id == str(catalog.resolve("1.34.3"))}

    for board in ("lab", "qemu"):
        assert monok8s(f"publish www --kube-version 1.34.3 --board {board}") == 0
    both = newest()
    assert both == (Recipe.of(Version(1, 34, 3), ImageConfig(), ["lab", "qemu"]).release, {"lab", "qemu"})
    assert (monok8s("publish www --kube-version 1.34.3 --board lab"), newest()) == (0, both)
    assert monok8s("publish www --kube-version 1.34.3 --board lab --revision 2") == 0
    assert newest()[1] == {"lab"}


def test_a_folder_of_other_keys_is_refused(monok8s):
    monok8s("publish www")
    monok8s("keys new other.json")
    assert "signed with other keys" in monok8s("publish www --keys other.json")
    assert "name a DIR" in monok8s("publish")
