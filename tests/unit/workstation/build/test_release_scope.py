"""A release's id changes with all that goes into it, and with nothing else. On a copy of the real source."""

import json
import re
import shutil
from pathlib import Path

import pytest

from monok8s.model.versions import Version
from monok8s_pulumi.build import nodecontrol, releaseinputs
from monok8s_pulumi.build.fetch import upstream
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.build.releaseinputs import DOCKERFILE
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import boards, sources

pytestmark = pytest.mark.slow
RELEASES = {
    "lab": ("lab", "1.34.3", ImageConfig()),
    "older": ("lab", "1.33.4", ImageConfig()),
    "compiled": ("lab", "1.37.3", ImageConfig()),
    "alpine": ("lab", "1.34.3", ImageConfig(flavor="alpine")),
    "qemu": ("qemu", "1.34.3", ImageConfig()),
    "uefi": ("uefi-amd64", "1.34.3", ImageConfig()),
    "mono": ("mono-gateway", "1.34.3", ImageConfig()),
}
EVERY = set(RELEASES)


@pytest.fixture
def root(tmp_path, monkeypatch):
    for name in sources.BUILD_DIRECTORIES:
        shutil.copytree(sources.ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(sources, "ROOT", tmp_path)
    monkeypatch.setattr(boards, "BUILT_IN", tmp_path / "image/boards")
    monkeypatch.setattr(boards, "_FRAGMENTS", tmp_path / "kernel/fragments")
    monkeypatch.setattr(boards, "_built_in", boards._built_in.__wrapped__)
    return tmp_path


def recipe(name):
    board, version, image = RELEASES[name]
    return Recipe.of(Version.parse(version), image, [board])


def changed_by(change):
    before = {name: recipe(name).id for name in RELEASES}
    change()
    return {name for name in RELEASES if recipe(name).id != before[name]}


def append(file, text):
    file.write_text(file.read_text() + text)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("node-runtime/ctl", EVERY),
        ("initramfs/init", EVERY),
        ("image/root/etc/rc.conf", EVERY),
        ("image/build/pack.py", EVERY),
        ("image/boards/mono-gateway/board.config", {"mono"}),
        ("image/boards/qemu/board.config", {"qemu"}),
        ("kernel/fragments/layerscape.config", {"mono"}),
        ("kernel/build.py", {"qemu", "mono"}),
        ("image/installer/init", {"qemu", "mono", "uefi"}),
        ("image/uefi/selector.c", {"uefi"}),
        ("image/uefi/drivers", {"uefi"}),
        ("image/alpine/etc/crio/crio.conf", {"alpine"}),
        ("image/root/etc/containerd/config.toml", EVERY - {"alpine"}),
        ("image/go/containerd/go.mod", EVERY - {"alpine"}),
        ("image/build/conda.py", EVERY),
        ("image/go/etcd-3.5/go.mod", {"older"}),
        ("image/go/etcd-3.7/go.mod", {"compiled"}),
        ("image/go/kubernetes/main.go", {"compiled"}),
        ("image/go/coredns/main.go", EVERY - {"mono"}),
        ("image/boards/qemu-arm64/board.config", set()),
        ("image/boards/qemu/power.py", set()),
        ("image/boards/lab/firmware.py", set()),
        ("image/build/medium.py", set()),
    ],
)
def test_a_file_changes_only_the_releases_that_it_goes_into(root, path, expected):
    assert changed_by(lambda: append(root / path, "\nCONFIG_MORE=y\n")) == expected


def test_so_does_a_boards_setting(root):
    file = root / "image/boards/lab/board.json"
    other = json.dumps(json.loads(file.read_text()) | {"interface": "eth1"})
    assert changed_by(lambda: file.write_text(other)) == {"lab", "older", "compiled", "alpine"}


def test_so_does_a_pin(root, monkeypatch):
    file = root / "image/versions.json"
    pins = json.loads(file.read_text())
    pins["kubernetes"]["1.33.4"][0]["sha256"] = "0" * 64
    pins["kubernetes"]["1.34.99"] = pins["kubernetes"]["1.34.3"]
    assert changed_by(lambda: file.write_text(json.dumps(pins))) == {"older"}
    file = root / "image/alpine-versions.json"
    assert changed_by(lambda: file.write_text(file.read_text().replace('"1.34.', '"1.34.9'))) == {"alpine"}
    assert changed_by(lambda: monkeypatch.setattr(upstream, "_LAYOUT", 99)) == {"mono"}


def test_a_comment_in_the_dockerfile_or_a_boards_fragment_changes_nothing(root):
    def comment():
        append(root / DOCKERFILE, "\n# A comment.\n")
        for board in ("qemu", "qemu-arm64", "mono-gateway"):
            append(root / f"image/boards/{board}/board.config", "\n# A comment.\n")

    pushed = nodecontrol.name("example.com/team")
    assert changed_by(comment) == set()
    assert nodecontrol.name("example.com/team") == pushed


def test_a_setting_that_looks_like_a_comment_counts(root):
    assert changed_by(lambda: append(root / "image/boards/qemu/board.config", "# CONFIG_A is not set\n")) == {"qemu"}


def test_the_boards_of_one_stack_share_an_id_that_covers_each(root):
    def shared():
        return Recipe.of(Version(1, 34, 3), ImageConfig(), ["lab", "qemu"]).id

    before = shared()
    append(root / "image/boards/mono-gateway/board.config", "CONFIG_MORE=y\n")
    assert shared() == before
    append(root / "image/boards/qemu/board.config", "CONFIG_MORE=y\n")
    assert shared() != before


def stages_run_for(build):
    """As Docker finds them, from the target back."""
    stages = dict(releaseinputs.stages())
    values = dict(re.findall(r"(?m)^ARG (\w+)=(\S+)", stages[""])) | build.arguments | {"BUILDARCH": "amd64"}
    found, waiting = {}, [build.target, *(need.target for need in build.needs if need.dockerfile == DOCKERFILE)]
    while waiting:
        if (name := waiting.pop()) in stages and name not in found:
            found[name] = re.sub(r"\$\{(\w+)\}", lambda match: values.get(match[1], "*"), stages[name])
            waiting += re.findall(r"(?:^FROM |\bfrom=)([^\s,]+)", found[name])
    return found


def files_read_by(stages):
    """What they copy or mount. Of image/build, which is copied whole, only what pack.py imports."""
    text = "".join(stages.values()).replace("\\\n", " ")
    named = [path for line in re.findall(r"(?m)^COPY (?!--from)(.*) \S+$", text) for path in line.split()]
    named += re.findall(r"--mount=source=([^\s,]+)", text)
    named.remove("image/build")
    modules = ["pack"]
    for module in modules:
        imported = re.findall(r"(?m)^(?:import|from) (\w+)", (sources.ROOT / f"image/build/{module}.py").read_text())
        modules += [one for one in imported if (sources.ROOT / f"image/build/{one}.py").exists() and one not in modules]
    named += [f"image/build/{module}.py" for module in modules]
    return {file for file in map(Path, sources.files(sources.ROOT)) if any(map(file.is_relative_to, named))}


@pytest.mark.parametrize("name", RELEASES)
def test_all_that_a_build_runs_or_reads_counts(name, monkeypatch):
    planned, source = recipe(name), releaseinputs.Source.read()
    stages = stages_run_for(planned.root(RELEASES[name][0]))
    parts = {*(f"{DOCKERFILE}#{stage}" for stage in stages), *map(str, files_read_by(stages))}
    assert {f"{DOCKERFILE}#uboot-tools-build", "image/build/sbom.py", "initramfs/init"} <= parts
    # The last stage gets these for every release, and takes or removes them by its flavor and board.
    unused = (
        ("image/root/etc/containerd/", "image/root/etc/init.d/containerd") if name == "alpine" else ("image/alpine/",)
    )
    unused += () if planned.folder(RELEASES[name][0]).board.has_bootloader else ("image/installer/",)
    # These count by their entries.
    unused += ("image/versions.json", "image/alpine-versions.json")

    for group in {releaseinputs.group_of(part) for part in parts if not part.startswith(unused)}:
        changed = releaseinputs.Source(source.groups | {group: "other"})
        monkeypatch.setattr(releaseinputs.Source, "read", lambda changed=changed: changed)
        assert recipe(name).id != planned.id, [part for part in parts if releaseinputs.group_of(part) == group]
