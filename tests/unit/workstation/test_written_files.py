"""Catalogs, board.json, the lock file, keys, kubeconfigs and Pulumi.yaml, as people save and mistype them."""

import json
from pathlib import Path

import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.kube import kubeconfig
from monok8s.kube.api import Api
from monok8s.release.rules.manifest import CatalogEntry, parse_catalog
from monok8s_pulumi.build.fetch import lockfile
from monok8s_pulumi.config import parse_config
from monok8s_pulumi.workstation import boards, project
from monok8s_pulumi.workstation.keys import read
from unit.workstation.fakes import KEYS

DIGEST = "sha256:" + "a" * 64
KUBECONFIG = """current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "http://127.0.0.1:1"}}]
users: [{name: u, user: {token: t}}]
"""


def board(_):
    found = boards.find("./").board
    return found.name, found.architecture, found.uboot.device, found.uboot.console, found.hardware.rtc


# The file's name, its clean text, its reader, and what that gives.
FILES = {
    "catalog": (
        "catalog.yaml",
        "format: 1\nreleases:\n- id: v1.34.3+1a2b3c4d\n  board: lab\n  url: Folder\n",
        lambda file: parse_catalog(file.read_bytes()).releases,
        (CatalogEntry(id="v1.34.3+1a2b3c4d", board="lab", url="Folder"),),
    ),
    "board": (
        "board.json",
        '{"extends": "qemu", "name": "mine", "architecture": "arm64",\n'
        '"uboot": {"device": 1}, "hardware": {"rtc": false}}\n',
        board,
        ("mine", "arm64", 1, "ttyS0", False),
    ),
    "lock": (
        lockfile.NAME,
        f'{{"format": 1,\n"upstream": {{"k": {{"kubeadm": "{DIGEST}"}}}}}}\n',
        lambda _: lockfile.entry("k"),
        {"kubeadm": DIGEST},
    ),
    "keys": ("keys", json.dumps(json.loads(documents.encode(KEYS)), indent=1), read, KEYS),
    "kubeconfig": (
        "config",
        KUBECONFIG,
        lambda file: Api.of_file(file)._wire.access.headers()["Authorization"],
        "Bearer t",
    ),
    "project": ("Pulumi.yaml", "name: mine\nruntime: python\n", project.name, "mine"),
}


@pytest.fixture(autouse=True)
def folder(own_lock):
    return own_lock.parent


def read(kind, old="", new="", encoding="utf-8", newline="\n"):
    name, text, reader, _ = FILES[kind]
    assert old in text
    Path(name).write_text(text.replace(old, new, 1), encoding, newline=newline)
    return reader(Path(name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", FILES)
def test_a_file_from_windows_reads_as_a_clean_one(kind, encoding):
    assert read(kind, encoding=encoding, newline="\r\n") == FILES[kind][3]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("kind", FILES)
def test_utf_16_without_a_mark_is_named(kind, encoding):
    with pytest.raises(Failure, match="byte order mark; save it as UTF-8"):
        read(kind, encoding=encoding)


def test_every_mistake_of_a_file_is_told():
    with pytest.raises(Failure, match=r"(?s)nmae is not.*uboot\.device is out of range.*hardware\.rtc is not"):
        read(
            "board",
            '"uboot": {"device": 1}, "hardware": {"rtc": false',
            '"nmae": 1, "uboot": {"device": 10}, "hardware": {"rtc": 2',
        )


def test_json_may_have_tabs_wherever_it_may_have_blanks():
    assert documents.from_yaml(b'\t{\r\n\t"a":\t[1,\ttrue\t]\r\n}\t\r\n', "it") == {"a": [1, True]}


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("catalog", "format: 1", "format: '1'"),
        ("catalog", "releases:", "Releases:"),
        ("catalog", "id: v1.34.3+1a2b3c4d", 'ID: " V1.34.3+1A2B3C4D "'),
        ("catalog", "board: lab", "board: LAB  # a note"),
        ("catalog", "url: Folder", "url: Folder\n  urls: from a later monok8s"),
        *(("board", "false", spelt) for spelt in ('"no"', '"False"', "0", '"off"')),
        ("board", '"extends": "qemu"', '"Extends": "QEMU"'),
        ("board", '"uboot": {"device": 1}', '"U-Boot": {"Device": "1"}'),
        ("board", '"arm64"', '"ARM64 "'),
        ("lock", '"format": 1', '"Format": "1"'),
        ("keys", "stackId", "StackID"),
        ("project", "name: mine", "name: &a 'mine' # a note\ndescription: *a"),
    ],
)
def test_another_spelling_reads_the_same(kind, old, new):
    assert read(kind, old, new) == FILES[kind][3]


def test_text_that_yaml_would_take_for_a_number_or_a_boolean_stays_text():
    assert [read("catalog", "Folder", text)[0].url for text in ("1.30", "no", "010")] == ["1.30", "no", "010"]
    assert read("project", "mine", "010") == "010"


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("catalog", "releases:", "relases:", "relases is not a known key; did you mean releases"),
        ("catalog", "board:", "bord:", r"releases\[0\].bord is not a known key; did you mean board"),
        ("catalog", "board: lab", "board: lab\n  board: qemu", "line 5 .* twice"),
        ("catalog", "board: lab", "board: lab\n  Board: qemu", "twice, in two spellings"),
        ("catalog", "format: 1\nreleases", "format: '2'\nrelease", "has format 2"),
        ("board", '"device": 1', '"device": 1, "device": 2', "has the key 'device' twice"),
        ("board", '"device"', '"devise"', "uboot.devise is not a known key; did you mean device"),
        ("board", '"rtc"', '"\\u001b"', r'hardware\["\\x1b"\] is not a known key; use one of ports'),
        ("board", "false", '"maybe"', r"hardware\.rtc is not a boolean"),
        ("board", '"device": 1', '"device": true', r"uboot\.device is not a whole number"),
        ("board", '"mine"', '"\\ud800"', "name has a wrong value"),
        ("board", "false", "[" * 17 + "]" * 17, "more than 16 levels"),
        ("board", "false", "[" * 100_000, "more than 16 levels"),
        ("lock", '"upstream": {', '"upstream": {"k": {}, ', "has the key 'k' twice.*restore it"),
        ("lock", "upstream", "upstraem", "did you mean upstream"),
        ("lock", "}}}", "}}}" + " " * (4 << 20), "larger than 4 MiB"),
        ("keys", '"format"', '"hostSeed": "", "format"', "has the key 'hostSeed' twice"),
        ("keys", "hostSeed", "hostSead", "did you mean hostSeed"),
        ("kubeconfig", "{token: t}", "{token: t, token: u}", "line 4 .* twice"),
        ("project", "name:", "nmae:", "does not give the project one `name`"),
        ("project", "runtime", "name", "does not give the project one `name`"),
        ("project", "python", "[" * 5000, "is not YAML"),
        ("project", "python", "x" * (256 << 10), "larger than 256 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(kind, old, new, message):
    with pytest.raises(Failure, match=message):
        read(kind, old, new)


@pytest.mark.parametrize(("written", "meant"), [(1, True), ("1", True), ("Yes", True), (0, False), ("0", False)])
def test_a_stacks_boolean_may_be_a_digit(written, meant):
    devices = json.dumps({"cp1": {"role": "control-plane", "board": "lab"}})
    config = parse_config({"version": "1.34.3", "devices": devices, "upgrade": json.dumps({"paused": written})})
    assert config.upgrade.paused is meant


@pytest.mark.parametrize(("written", "meant"), [('"false"', False), ("0", False), ("'Yes'", True)])
def test_a_kubeconfigs_boolean_may_be_in_quotes(written, meant):
    text = KUBECONFIG.replace("{server: ", f"{{insecure-skip-tls-verify: {written}, server: ").replace("http", "https")
    assert kubeconfig.parse(text).cluster["insecure-skip-tls-verify"] is meant
