"""The exported file: what it holds, and that a wrong one never reaches the cache."""

import hashlib
import json
import os
import shutil
import sys
import tracemalloc
from types import SimpleNamespace

import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.kube.api import ApiUnavailable
from monok8s.model import names
from monok8s.model.nodes import Node
from monok8s.model.versions import ReleaseId, Version
from monok8s.upgrade.rules.plan import plan
from monok8s_pulumi.build import archive, bundles, docker, recipe
from monok8s_pulumi.build.debian import update
from monok8s_pulumi.build.media import blanks
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.cli import main
from monok8s_pulumi.kube import access
from monok8s_pulumi.operations import offline
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import boards, cache
from support.bundles import flipped, make_bundle
from support.exports import export, recipe_of, stand_in_for_docker
from unit.workstation.fakes import KEYS

pytestmark = pytest.mark.skipif(boards.workstation_architecture() != "amd64", reason="packages are for amd64")


@pytest.fixture(autouse=True)
def releases(tmp_path, monkeypatch):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    source = Source.read()
    monkeypatch.setattr(Source, "read", lambda: source)
    return tmp_path / "cache/releases"


@pytest.fixture
def file(tmp_path):
    return export(tmp_path / "a file", oldest="1.32.3")


def take(file, board_names=("lab",), **changes):
    return offline.take(file, lambda: recipe_of(boards=board_names, **changes), unpack=True)


def parts(file):
    with archive.opened(file) as opened:
        return [(part.kind, part.name.partition("+")[0].partition(":")[0], part.board) for part in opened.index.parts]


def rewrite(file, change):
    """As another program would, with a right checksum."""
    _, line, rest = file.read_bytes().split(b"\n", 2)
    change(index := json.loads(line))
    line = json.dumps(index).encode() + b"\n"
    file.write_bytes(archive.MAGIC + hashlib.sha256(line).hexdigest().encode() + b"\n" + line + rest)


def monok8s(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["monok8s", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        main.main()
    return ended.value.code


def test_it_holds_each_boards_releases_and_what_starts_its_devices(tmp_path):
    assert parts(export(tmp_path / "file", boards=("lab", "qemu"), oldest="1.32.3")) == [
        ("release", "v1.33.4", "lab"),
        ("release", "v1.34.3", "lab"),
        ("image", "monok8s.invalid/lab", "amd64"),
        ("release", "v1.33.4", "qemu"),
        ("release", "v1.34.3", "qemu"),
        ("media", "monok8s.invalid/medium", "qemu"),
        ("image", "monok8s.invalid/qemu", "amd64"),
    ]


@pytest.mark.parametrize(
    ("oldest", "stops"), [("1.32.0", ["1.33.6", "1.34.3"]), ("1.33.1", ["1.34.3"]), ("1.34.9", []), ("1.35.3", [])]
)
def test_the_stops_are_the_minors_in_between(oldest, stops):
    found = offline.stops(recipe_of("1.35.1", source="upstream"), Version.parse(oldest))
    assert [release.version.bare for release in found] == stops


def test_the_steps_then_find_releases_and_images_with_no_build(file, monkeypatch):
    take(file)
    for version in ("1.33.4", "1.34.3"):
        wanted = recipe_of(version)
        assert b"".join(bundles.ensure(wanted, "lab", KEYS).images()) == make_bundle(wanted.id).stream
    calls, build = [], recipe.part("lab", boards.find("lab"))
    monkeypatch.setattr(docker, "inspect", lambda *_: None)
    monkeypatch.setattr(docker, "call", lambda *arguments, **_: calls.append(arguments))
    bundles.ensure_image(build)
    assert calls == [("load", "--quiet", f"--input={cache.of_build(build.tag, 'amd64')}/image.tar.gz")]


def test_a_workstation_with_no_lock_file_takes_the_archives_pins_and_asks_no_one(own_lock, debian, tmp_path):
    file, exported = export(tmp_path / "file"), recipe_of()
    own_lock.unlink()
    debian.versions["openssl"], debian.opened = "2", []
    with pytest.raises(Failure, match=r"differs in image\.packages;"):
        take(file, packages=("jq",))
    assert not own_lock.exists()
    assert take(file).recipe == recipe_of() == exported
    assert debian.opened == []


def test_newer_pins_replace_the_lock_files_and_older_ones_are_refused(own_lock, debian, tmp_path):
    first, old_lock = export(tmp_path / "first"), own_lock.read_text().replace('"resolved": "20', '"resolved": "19')
    rewrite(first, lambda index: index.update(debian=json.loads(old_lock)["debian"]))
    same = own_lock.read_text()
    take(first)
    assert own_lock.read_text() == same
    debian.versions["openssl"] = "2"
    update.run(write=True)
    second, new_lock = export(tmp_path / "second"), own_lock.read_text()
    with pytest.raises(Failure, match=r"first has older packages of Debian than monok8s\.lock\.json pins"):
        take(first)
    assert own_lock.read_text() == new_lock
    own_lock.write_text(old_lock)
    take(second)
    assert own_lock.read_text() == new_lock


def test_a_preview_unpacks_nothing(file, releases):
    offline.take(file, recipe_of, unpack=False)
    assert not releases.exists()


def test_a_flipped_bit_or_a_cut_anywhere_is_refused_with_the_cache_untouched(file, releases):
    whole = file.read_bytes()
    for at in (0, 30, 86, 200, whole.index(b"\n", 100), len(whole) // 3, len(whole) // 2, len(whole) - 1):
        for content in (flipped(whole, at), whole[:at]):
            file.write_bytes(content)
            with pytest.raises(
                Failure, match=r"a file is (not an offline archive|damaged|cut off).*; (copy it|name a file)"
            ):
                take(file)
    assert not releases.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda whole: whole + b"\0", "is too long"),
        (lambda whole: whole.replace(b"\n", b"\r\n"), "copy it again, as a binary file"),
        (lambda whole: whole[:87] + b"[" * (3 << 20), "damaged or cut off in its index"),
    ],
)
def test_other_changes_are_named(file, change, message):
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(Failure, match=message):
        take(file)


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("pipe", "absent", "."):
        with pytest.raises(Failure, match="there is no file"):
            take(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda index: index.update(format=2, parts=7), "has format 2"),
        (lambda index: index["parts"][-1]["files"][0].update(name="../../out"), "cannot be read"),
        (lambda index: index["parts"][-1]["files"][0].update(name="/out"), "cannot be read"),
        (lambda index: index["parts"][-1].update(name="../../out"), "from another monok8s source"),
        (lambda index: index["parts"][-1].update(board="arm64"), "has no lab device for an amd64 workstation"),
        (lambda index: index["parts"][0].update(name=index["release"]), "lists a part twice"),
        (lambda index: index["parts"][0].update(name=recipe_of("1.32.3").id), "not the release that its manifest"),
        (lambda index: index["parts"][0]["files"][1].update(name="other"), "not the release that its manifest"),
    ],
)
def test_an_index_is_not_trusted(file, releases, change, message):
    rewrite(file, change)
    with pytest.raises(Failure, match=message):
        take(file)
    assert not releases.exists()


def test_a_part_that_nothing_asks_for_goes_nowhere(file, releases, tmp_path):
    rewrite(file, lambda index: index["parts"][0].update(name="../../out"))
    take(file)
    assert len(list(releases.iterdir())) == 2
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": "1.34.0"}, "is for version 1.34.3, and the stack is at 1.34.0; set version to 1.34.3"),
        ({"revision": "2", "packages": ("jq",)}, "a configuration that differs in image.packages, image.revision"),
        ({"flavor": "alpine"}, "a configuration that differs in image.flavor;"),
        ({"board_names": ("lab", "qemu")}, "has no release for the board qemu"),
    ],
)
def test_a_file_for_another_configuration_says_what_differs(file, releases, changes, message):
    with pytest.raises(Failure, match=message):
        take(file, **changes)
    assert not releases.exists()


def test_a_board_of_ones_own_can_be_exported_and_taken(tmp_path):
    (tmp_path / "board.json").write_text(json.dumps({"extends": "qemu", "name": "mine"}))
    recipe = recipe_of(boards=[str(tmp_path)])
    with pytest.MonkeyPatch.context() as patch:
        stand_in_for_docker(patch, tmp_path / "exporter")
        offline.export(tmp_path / "file", recipe, ["mine"], [])
    assert ("release", recipe.id, "mine") in offline.take(tmp_path / "file", lambda: recipe, unpack=True).held


def test_a_file_from_another_source_says_so(file, monkeypatch, capsys):
    other = Source(Source.read().groups | {"common": "f" * 64})
    monkeypatch.setattr(Source, "read", lambda: other)
    with pytest.raises(Failure, match="from another monok8s source; use the same commit"):
        take(file)
    assert monok8s(monkeypatch, "bundle", "show", file) == 0
    assert "which differs from this checkout" in capsys.readouterr().out


def test_a_missing_hop_is_named_unless_an_earlier_file_brought_it(file, tmp_path):
    target, labels = recipe_of(), {names.CONTROL_PLANE_LABEL: "", names.BOARD_LABEL: "lab"}
    nodes = [Node(name="cp1", labels=labels, release=recipe_of("1.32.3").release)]
    hops = plan(nodes, ["cp1"], target.release, target.for_pinned_versions())
    short = take(export(tmp_path / "short"))
    with pytest.raises(Failure, match=r"cp1 must pass through v1.33.4\+.* with --from 1.32.3"):
        short.require_upgrades(hops, nodes)
    offline.take(file, recipe_of, unpack=False).require_upgrades(hops, nodes)
    take(file)
    short.require_upgrades(hops, nodes)


def test_a_damaged_cache_is_not_exported_and_the_earlier_file_stays(file):
    before = file.read_bytes()
    (root,) = file.parent.glob("exporter/releases/v1.34.3*/root.zst")
    root.write_bytes(flipped(root.read_bytes(), 5))
    with pytest.raises(Failure, match=r"the cached root\.zst is damaged; delete "):
        export(file)
    assert file.read_bytes() == before
    assert sorted(path.name for path in file.parent.iterdir()) == ["a file", "exporter"]


def test_a_large_part_passes_in_little_memory(tmp_path):
    with (tmp_path / "large").open("wb") as stream:
        stream.truncate(48 << 20)
    tracemalloc.start()
    part = archive.Part(kind="image", name="x", board="amd64", files=(archive.describe(tmp_path / "large"),))
    archive.write(tmp_path / "file", archive.Index(release="x", inputs={}, parts=(part,)), [tmp_path])
    with archive.opened(tmp_path / "file") as opened:
        opened.verify()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 << 20


@pytest.fixture
def stack(tmp_path, monkeypatch):
    """At 1.33.4, with secret keys and no cluster."""
    config = {
        "monok8s:version": {"value": "1.33.4", "secret": False},
        "monok8s:devices": {"value": json.dumps({"cp1": {"role": "control-plane", "board": "lab"}}), "secret": False},
        "monok8s:keys": {"secret": True},
        "kubernetes:context": {"value": "another's", "secret": False},
    }
    monkeypatch.setattr(Stack, "pulumi", lambda *_: json.dumps(config))
    monkeypatch.setattr(Stack, "results", lambda *_: [])
    stand_in_for_docker(monkeypatch, tmp_path / "exporter")
    monkeypatch.chdir(tmp_path)


def test_the_command_exports_another_version_and_lists_it(stack, tmp_path, monkeypatch, capsys):
    assert monok8s(monkeypatch, "bundle", "export", "-s", "s", "f", "--kube-version=v1.34.3", "--from=1.32.3") == 0
    assert [name for kind, name, _ in parts(tmp_path / "f") if kind == "release"] == ["v1.33.4", "v1.34.3"]
    fingerprint = hashlib.sha256((tmp_path / "f").read_bytes().split(b"\n")[1] + b"\n").hexdigest()
    assert f"Fingerprint  {fingerprint}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["f", "--from=1.32"], "--from: '1.32' is not a version with three parts"),
        (["f", "--from=1.34.3"], "--from: the oldest node has committed v1.34.3, and a cluster cannot go back"),
        (["f", "--from=1.29.0"], "there is no release of 1.30"),
        (["f", "--kube-version=1.31.1"], "--kube-version: 1.31.1 is not supported"),
        (["absent/f"], "is not a directory that you may write in"),
        (["notes"], "exists, and is not an earlier export"),
        (["."], "exists, and is not an earlier export"),
    ],
)
def test_the_command_refuses_before_it_builds(stack, tmp_path, monkeypatch, arguments, message):
    (tmp_path / "notes").write_text("mine")
    assert message in monok8s(monkeypatch, "bundle", "export", "-s", "s", *arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_media_first_unpacks_the_file_that_the_stack_names(tmp_path, monkeypatch):
    export(tmp_path / "file", boards=("qemu",))
    devices = json.dumps({"cp1": {"role": "control-plane", "board": "qemu"}})
    settings = {"version": "1.34.3", "devices": devices, "bundle": "file"}
    listed = {f"monok8s:{key}": {"value": value} for key, value in settings.items()}
    monkeypatch.setattr(Stack, "pulumi", lambda *_: json.dumps(listed))
    monkeypatch.setattr(Stack, "setting", lambda _, key: settings.get(key, documents.encode(KEYS).decode()))
    monkeypatch.setattr(blanks, "fill", lambda blank, _, __, out, ___: shutil.copy(blank / "installer.itb", out))
    (tmp_path / "Pulumi.yaml").write_text("name: monok8s\n")
    (tmp_path / "tftp").mkdir()
    monkeypatch.chdir(tmp_path / "tftp")
    assert monok8s(monkeypatch, "media", "tftp", ".", "--server=10.0.0.2") == 0
    assert (tmp_path / "tftp/installer.itb").read_text() == "qemu"


@pytest.mark.parametrize(("answers", "versions"), [(True, ["v1.33.4", "v1.34.3"]), (False, ["v1.34.3"])])
def test_a_guest_stack_exports_the_hops_of_its_own_nodes(stack, tmp_path, monkeypatch, caplog, answers, versions):
    def pulumi(_, *arguments):
        token = {"value": "abcdef.0123456789abcdef"} if "--show-secrets" in arguments else {}
        plain = {
            "version": "1.34.3",
            "devices": json.dumps({"w1": {"role": "worker", "board": "lab"}}),
            "join": json.dumps({"endpoint": "10.0.0.1", "caCertHash": "a" * 64}),
        }
        listed = {f"monok8s:{key}": {"value": value} for key, value in plain.items()}
        return json.dumps(listed | {"monok8s:joinToken": {"secret": True} | token})

    def nodes():
        if not answers:
            raise ApiUnavailable("the API does not answer")
        at = {"w1": "v1.32.3+00000000", "another's": "v1.31.0+00000000"}
        return [Node(name=name, release=ReleaseId.parse(release)) for name, release in at.items()]

    for name, value in {"pulumi": pulumi, "kubeconfig": "", "devices": {"w1": None}}.items():
        monkeypatch.setattr(Stack, name, value)
    monkeypatch.setattr(access, "connect", lambda _: SimpleNamespace(nodes=nodes))
    assert monok8s(monkeypatch, "bundle", "export", "-s", "s", "f") == 0
    assert [name for kind, name, _ in parts(tmp_path / "f") if kind == "release"] == versions
    assert ("give --from" in caplog.text) != answers
    assert b"0123456789abcdef" not in (tmp_path / "f").read_bytes()
