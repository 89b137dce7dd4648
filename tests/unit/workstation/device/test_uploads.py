"""The real `ctl depot`, called in place of ssh."""

import argparse
import io
import sys
from types import SimpleNamespace

import pytest

from monok8s.base import documents, files, paths
from monok8s.base.errors import Failure
from monok8s.cli import commands
from monok8s.release import repository
from monok8s.upgrade.host import checkpoint
from monok8s_pulumi.build import bundles
from monok8s_pulumi.device import uploads
from monok8s_pulumi.device.client import NodeClient
from support import packed
from support.bundles import flipped
from support.packed import noise, rebuilt
from unit.workstation.fakes import KEYS

OLD, NEW = "v1.34.0+00000000", "v1.34.3+11111111"
ROOT = "v1.34.3-11111111-lab/root.img.zst"


@pytest.fixture
def device(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(paths, "REPOSITORY", tmp_path / "depot")
    monkeypatch.setattr(paths, "RELEASE_KEY", tmp_path / "release.pub")
    monkeypatch.setattr(repository, "serve", lambda: None)
    monkeypatch.setattr(checkpoint, "require_room", lambda _: None)
    files.write(paths.RELEASE_KEY, KEYS.release.public)

    def ask(kind, _, task, request=None, then=()):
        if task in device.unknown:
            raise Failure("invalid choice")
        stream = documents.encode(request) + b"\n" + b"".join(then)
        device.sent += len(stream)
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(stream)))
        commands._repository(argparse.Namespace(task=task))
        return documents.decode(capsys.readouterr().out, kind, "the answer")

    device = SimpleNamespace(ssh=SimpleNamespace(ask=ask), name="cp1", sent=0, unknown=())
    return device


@pytest.fixture
def pair(tmp_path, device):
    def bundle(release, program):
        made = packed.pack(tmp_path / release, release, noise(1, 6000) + program, verity=True)
        signed = made.manifest_bytes
        return bundles.Bundle(tmp_path / release, made.manifest, signed, bundles.sign(signed, KEYS))

    old, new = bundle(OLD, noise(2, 1000)), bundle(NEW, rebuilt(noise(2, 1000)))
    uploads.send_bundle(old, device)
    device.sent = 0
    return old, new


def sent_share(new, device):
    uploads.send_bundle(new, device)
    assert (paths.REPOSITORY / ROOT).read_bytes() == (new.folder / "root.img.zst").read_bytes()
    return device.sent / new.manifest.root.file_size


def test_a_depot_is_sent_only_what_it_lacks(pair, device):
    assert sent_share(pair[1], device) < 0.25


@pytest.mark.parametrize("where", [1000, -10], ids=["chunk", "index"])
def test_a_depot_whose_own_bundle_is_damaged_is_sent_all(pair, device, where):
    (file,) = paths.REPOSITORY.glob("*/root.img.zst")
    file.write_bytes(flipped(file.read_bytes(), where))
    # As each upload begins.
    NodeClient.keep_releases(device, [OLD, NEW])
    assert sent_share(pair[1], device) > 1


def test_a_depot_whose_chunks_have_the_same_sizes_and_other_bytes_is_sent_all(pair, device):
    (file,) = paths.REPOSITORY.glob("*/root.img.zst")
    file.write_bytes(flipped(file.read_bytes(), 1000))
    assert sent_share(pair[1], device) > 1


def test_so_is_a_node_of_3631a2f_which_says_it_in_these_words(pair, device, monkeypatch):
    causes = [Failure("root.img.zst is cut off or changed: it does not have the checksum of its manifest")]

    def refuse_once(_):
        if causes:
            raise causes.pop()

    monkeypatch.setattr(checkpoint, "require_room", refuse_once)
    assert sent_share(pair[1], device) > 1


def test_an_upload_that_fails_for_another_cause_is_not_repeated(pair, device, monkeypatch):
    def refuse(_):
        raise Failure("no room")

    monkeypatch.setattr(checkpoint, "require_room", refuse)
    with pytest.raises(Failure, match="no room"):
        uploads.send_bundle(pair[1], device)
    assert device.sent < pair[1].manifest.root.file_size


def test_a_patch_is_sent_once_and_goes_with_its_bundle(pair, device):
    with pytest.raises(Failure, match=r"add v1.34.3\+11111111 first"):
        uploads.send_patch(*pair, device)
    uploads.send_bundle(pair[1], device)
    uploads.send_patch(*pair, device)
    assert repository.held_patches(paths.REPOSITORY) == ["v1.34.3-11111111-lab/from-v1.34.0-00000000.patch"]
    device.unknown = ("add-patch",)
    uploads.send_patch(*pair, device)
    repository.keep(paths.REPOSITORY, [OLD], KEYS.release.public)
    assert repository.held_patches(paths.REPOSITORY) == []
