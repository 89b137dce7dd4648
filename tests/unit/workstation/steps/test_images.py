"""The step that loads images, with the node's own code behind a stand-in for SSH and for the runtime's store."""

import hashlib
import io
import json
import tarfile
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from monok8s.base import documents, paths
from monok8s.base.errors import Failure, Unreachable
from monok8s.model.release import Image, ReleaseInfo
from monok8s.runtime import loaded, runtimes
from monok8s_pulumi.build.fetch import preload
from monok8s_pulumi.device import images
from monok8s_pulumi.device.ssh import Connection, Host
from monok8s_pulumi.resources.images import _changes
from monok8s_pulumi.steps.images import ImagesRequest, apply
from monok8s_pulumi.steps.requests import Flashed
from unit.node.rig import BOARD, NEW
from unit.workstation.fakes import KEYS

SHOP, TOOL = "localhost/shop:1", "localhost/tool:1"
RELEASE = ReleaseInfo(id=NEW, board=BOARD, images={"a": Image(name="localhost/own:1", content_name="", archive="")})


def saved(layers, archive):
    listing = [{"Config": "config", "Layers": [f"layer{number}" for number in range(len(layers))]}]
    held = {"manifest.json": json.dumps(listing).encode(), "config": b"{}"} | dict(
        zip(listing[0]["Layers"], layers, strict=True)
    )
    with tarfile.open(archive, "w") as tar:
        for name, content in held.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


class Store:
    """Like containerd, it refuses an archive that leaves out a layer which it lacks."""

    def __init__(self):
        self.content, self.tags, self.pinned, self.received = {}, {}, set(), []

    def blobs(self):
        return list(self.content)

    def missing(self, names):
        return [name for name in names if name not in self.tags and name not in self.pinned]

    def add(self, image):
        with tarfile.open(image.archive) as tar:
            new = {f"sha256:{one.name[-64:]}": tar.extractfile(one).read() for one in tar if "blobs/" in one.name}
            self.content |= new
            manifest = json.loads(self.content[json.load(tar.extractfile("index.json"))["manifests"][0]["digest"]])
        self.tags[image.name] = [self.content[layer["digest"]] for layer in manifest["layers"]]
        self.received += [layer for layer in self.tags[image.name] if layer in new.values()]
        self.pinned.add(image.content_name)

    def unpin(self, given):
        self.pinned -= {image.content_name for image in given}

    def export(self, name, archive):
        saved(self.tags[name], archive)


@pytest.fixture
def fleet(monkeypatch, tmp_path):
    fleet = SimpleNamespace(engine={}, stores={}, off=set(), cut=None)
    monkeypatch.setattr(loaded, "_LOCK", tmp_path / "lock")
    monkeypatch.setattr(paths, "IMAGE_TRANSFER", tmp_path / "transfer")
    # One node at a time, since they share this process's paths.
    monkeypatch.setattr(images, "ThreadPoolExecutor", lambda _, real=images.ThreadPoolExecutor: real(1))
    monkeypatch.setattr(preload, "save", lambda name, _, archive, key: saved(fleet.engine[name], archive))
    monkeypatch.setattr(
        images,
        "engine_id",
        lambda name: hashlib.sha256(b"".join(fleet.engine[name])).hexdigest() if name in fleet.engine else "",
    )

    def run(own, *command, request=None, then=()):
        if (name := own.host.name) in fleet.off:
            raise Unreachable(f"{name} does not answer")
        monkeypatch.setattr(paths, "LOADED_IMAGES", tmp_path / f"{name}.json")
        monkeypatch.setattr(runtimes, "of", lambda _: fleet.stores.setdefault(name, Store()))
        tasks = {
            "list": lambda: documents.encode(loaded.inventory(RELEASE)),
            "add": lambda: loaded.add(RELEASE, request, [b"".join(then)[: fleet.cut]]),
            "export": lambda: loaded.export(RELEASE, request, out := io.BytesIO()) or out.getvalue(),
            "keep": lambda: loaded.keep(RELEASE, request),
        }
        return tasks[command[-1]]()

    def request(nodes, *names):
        blank = dict.fromkeys(("board", "endpoint", "stack_id", "install", "settings"), "")
        devices = tuple(Flashed(host=Host(name=name, address=""), role="worker", **blank) for name in nodes)
        return ImagesRequest(keys=KEYS, devices=devices, names=names)

    def up(nodes, *names):
        lines, fleet.stamp = _changes(asked := request(nodes, *names))
        apply(replace(asked, stamp=fleet.stamp))
        return lines

    monkeypatch.setattr(Connection, "run", run)
    fleet.up, fleet.request = up, request
    return fleet


def test_a_new_build_of_a_tag_sends_its_new_layer_and_a_second_update_nothing(fleet):
    fleet.engine[SHOP] = [b"base", b"one"]
    assert fleet.up("ab", SHOP) == [f"{SHOP} is loaded on a, b, with no restart."]
    fleet.engine[SHOP] = [b"base", b"two"]
    fleet.up("ab", SHOP)
    store, stamp = fleet.stores["b"], fleet.stamp
    assert (store.received, store.tags[SHOP], len(store.pinned)) == ([b"base", b"one", b"two"], [b"base", b"two"], 1)
    # Nor does a workstation whose engine lacks it.
    fleet.engine.clear()
    assert (fleet.up("ab", SHOP), fleet.stamp) == ([], stamp)
    assert "no longer kept" in fleet.up("ab")[0]
    assert (store.pinned, SHOP in store.tags) == (set(), True)


def test_a_node_that_was_off_or_has_lost_its_store_gets_it_from_a_later_update(fleet):
    fleet.engine[SHOP], fleet.off = [b"one"], {"b"}
    fleet.up("ab", SHOP)
    fleet.off, stamp = set(), fleet.stamp
    assert fleet.up("ab", SHOP) == [f"{SHOP} is loaded on b, with no restart."] and fleet.stamp != stamp
    fleet.engine.clear()
    fleet.stores["a"] = Store()
    fleet.up("ab", SHOP)
    assert fleet.stores["a"].tags == {SHOP: [b"one"]}


def test_only_a_new_node_gets_what_was_loaded_by_hand(fleet):
    fleet.up("ab")
    fleet.engine[TOOL] = [b"as loaded"]
    inventories, _ = images.ask(fleet.request("a").nodes)
    images.load(inventories, TOOL, list(inventories), of_stack=False)
    fleet.engine[TOOL] = [b"built since"]
    fleet.up("abc")
    assert [fleet.stores[name].tags.get(TOOL) for name in "abc"] == [[b"as loaded"], None, [b"as loaded"]]


def test_a_transfer_that_is_cut_off_or_names_an_image_of_the_release_changes_nothing(fleet):
    fleet.engine = {SHOP: [b"one"], "localhost/own:1": [b"two"]}
    with pytest.raises(Failure, match="is in this node's release"):
        fleet.up("a", "localhost/own:1")
    fleet.cut = 100
    with pytest.raises(Failure, match="has arrived cut off"):
        fleet.up("a", SHOP)
    assert (fleet.stores["a"].tags, paths.IMAGE_TRANSFER.exists()) == ({}, False)
