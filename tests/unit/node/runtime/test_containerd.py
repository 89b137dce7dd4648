"""Against tables in the form that `ctr` prints."""

import re
from itertools import chain

import pytest

from monok8s.model.release import Image, ReleaseInfo
from monok8s.runtime import containerd, runtimes
from unit.node.rig import BOARD, OLD

PRELOADED = "localhost/monok8s/preloaded:"
# The names of each image.
IMAGES = [
    [f"{PRELOADED}0000", "k8s.test/kube-apiserver:v1.34.0"],
    [f"{PRELOADED}1111", "k8s.test/pause:3.9"],
    [f"{PRELOADED}2222", "k8s.test/kube-proxy:v1.32.3"],
    [f"{PRELOADED}3333", "k8s.test/etcd:3.6.4"],
    ["shop.test/web:1", "sha256:" + "e" * 64],
    [f"{PRELOADED}5555", "k8s.test/kube-apiserver:v1.33.4", "sha256:" + "f" * 64],
]
CONTAINERS = """\
CONTAINER    IMAGE                 RUNTIME
0f3a9c       k8s.test/pause:3.9    io.containerd.runc.v2
77b1d2       -                     io.containerd.runc.v2
"""
RUNNING = Image(name=IMAGES[0][1], content_name=IMAGES[0][0], archive="images/apiserver.tar")


@pytest.fixture
def deleted(monkeypatch):
    calls = []
    digests = {name: f"sha256:{str(number) * 64}" for number, names in enumerate(IMAGES) for name in names}

    def ctr(_program, _namespace, noun, verb, *arguments, timeout):
        if noun == "containers":
            return CONTAINERS
        if verb == "list":
            pattern = arguments[1].removeprefix("target.digest~=").strip('"') if arguments[1:] else ""
            return "\n".join(name for name, digest in digests.items() if re.search(pattern, digest))
        assert (noun, verb, arguments[0]) == ("images", "delete", "--sync")
        calls.append(list(arguments[1:]))
        return ""

    def prune(*kept):
        containerd.prune(ReleaseInfo(id=OLD, board=BOARD, images={"kube-apiserver": RUNNING}), kept)
        return calls

    monkeypatch.setattr(containerd, "run", ctr)
    return prune


def test_only_what_an_earlier_release_brought_goes_and_its_contents_name_last(deleted):
    content, *others = IMAGES[-1]
    assert deleted(IMAGES[2][1], IMAGES[3][1], "absent:1") == [[*others, content]]


def test_add_ons_and_static_pods_stay_only_because_they_are_named(deleted):
    assert sorted(chain(*deleted())) == sorted(IMAGES[2] + IMAGES[3] + IMAGES[-1])


def test_with_nothing_to_drop_nothing_is_deleted(deleted):
    assert deleted(IMAGES[2][1], IMAGES[3][1], IMAGES[-1][1]) == []


def test_a_boot_asks_only_for_the_pins_and_tags_that_are_lacking(monkeypatch):
    pinned = "io.cri-containerd.image=managed,io.cri-containerd.pinned=pinned"
    rows = {
        f"{PRELOADED}same": ("1", pinned),
        "same:1": ("1", pinned),
        f"{PRELOADED}moved": ("2", pinned),
        "moved:1": ("9", pinned),
        f"{PRELOADED}new": ("3", "io.cri-containerd.image=managed"),
    }
    table = "REF\n" + "".join(f"{name} kind {row[0]} 1 MiB linux/amd64 {row[1]}\n" for name, row in rows.items())
    calls = []

    def ctr(_program, _namespace, _noun, verb, *arguments, timeout):
        return {"list": table, "check": "\n".join(rows)}.get(verb) or calls.append((verb, arguments[-2]))

    monkeypatch.setattr(containerd, "run", ctr)
    images = {
        name: Image(name=f"{name}:1", content_name=PRELOADED + name, archive="") for name in ("same", "moved", "new")
    }
    runtimes.load(containerd, ReleaseInfo(id=OLD, board=BOARD, images=images), None)
    containerd.tag(list(images.values()))
    assert calls == [("label", f"{PRELOADED}new"), ("tag", f"{PRELOADED}moved"), ("tag", f"{PRELOADED}new")]
