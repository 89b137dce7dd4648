import os
import re
import shutil

import pytest
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.build.releaseinputs import DOCKERFILE
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import sources
from tools import files
from tools.offline_plugins import build_context


@pytest.fixture
def root(tmp_path, monkeypatch):
    shutil.copy(sources.ROOT / ".dockerignore", tmp_path)
    files.write(tmp_path / DOCKERFILE, "FROM scratch\n")
    shutil.copy(sources.ROOT / "image/versions.json", tmp_path / "image")
    shutil.copytree(sources.ROOT / "image/packages", tmp_path / "image/packages")
    files.write(tmp_path / "initramfs/init", "one")
    monkeypatch.setattr(sources, "ROOT", tmp_path)
    return tmp_path


def recipe(version="1.34.3", **image):
    return Recipe.of(Version.parse(version), ImageConfig(**image))


def test_version_and_revision_each_give_another_build():
    ids = [recipe().id, recipe("1.34.0").id, recipe(revision="2").id]
    assert len({re.fullmatch(r"v1\.34\.[03]\+([0-9a-f]{8})", id_)[1] for id_ in ids}) == 3


@pytest.mark.parametrize(
    "change",
    [lambda file: file.write_text("two"), lambda file: file.rename(file.with_name("other")), os.unlink],
    ids=["edited", "renamed", "deleted"],
)
def test_changed_source_gives_another_id_and_stops_the_planned_build(root, change):
    planned = recipe()
    planned.require_current()
    change(root / "initramfs/init")
    assert recipe().id != planned.id
    with pytest.raises(Failure, match=r"the source or monok8s\.lock\.json has changed"):
        planned.require_current()


def test_modes_and_times_do_not_count(root):
    before = recipe()
    (root / "initramfs/init").chmod(0o700)
    os.utime(root / "initramfs/init", (0, 0))
    assert recipe() == before


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("image/root/etc/motd", True),
        ("initramfs/new", True),
        ("node-runtime/monok8s/a.b~c.py", True),
        ("node-runtime/monok8s/__pycache__/new.pyc", False),
        ("image/.Dockerfile.swp", False),
        ("image/.cache/new", False),
        ("image/Dockerfile~", False),
        ("image/old~/new", False),
        ("components/new.py", False),
        ("images/new", False),
        ("Pulumi.dev.yaml", False),
    ],
)
def test_a_new_file_counts_exactly_if_docker_gets_it(root, path, counts):
    before = recipe()
    files.write(root / path, "new")
    assert (recipe() != before) == counts
    assert (path in build_context.files(root, root / DOCKERFILE)) == counts


def test_a_link_counts_by_where_it_points_and_not_by_what_the_workstation_has_there(root):
    without = recipe()
    (root / "image/link").symlink_to(root / "outside")
    dangling = recipe()
    (root / "outside").write_text("the workstation's")
    assert without != dangling == recipe()


def test_a_version_that_is_not_pinned_has_no_build():
    with pytest.raises(Failure, match=r"1\.34\.99 is not pinned"):
        recipe("1.34.99").root("lab")


def test_the_mirror_is_no_part_of_the_id_or_the_build():
    assert recipe(mirror="http://127.0.0.1:1").root("mono-gateway") == recipe().root("mono-gateway")


def test_only_upstream_counts_as_another_source():
    assert recipe(source="packages").id == recipe().id != recipe(source="upstream").id


@pytest.mark.parametrize(
    ("source", "board", "expected"),
    [
        ("auto", "qemu", {"KUBERNETES", "ETCD"}),
        ("auto", "qemu-arm64", {"CLUSTER"}),
        ("upstream", "qemu", {"CLUSTER"}),
    ],
)
def test_the_build_is_told_of_one_source(source, board, expected):
    assert recipe(source=source).root(board).arguments.keys() & {"KUBERNETES", "ETCD", "CLUSTER"} == expected


def test_packages_have_no_old_minor_for_arm64():
    with pytest.raises(Failure, match=r"no Kubernetes 1\.34\.3 for arm64"):
        recipe(source="packages").root("mono-gateway")


@pytest.mark.parametrize("source", ["auto", "packages"])
def test_a_current_minor_is_compiled_for_arm64(source):
    arguments = (
        Recipe.of(Version(1, 35, 0), ImageConfig(source=source), ["mono-gateway"]).root("mono-gateway").arguments
    )
    assert (arguments["KUBERNETES_FROM"], arguments["ARCHITECTURE"], arguments.get("CLUSTER")) == ("go", "arm64", None)


@pytest.mark.parametrize(
    ("version", "etcd", "compiled"), [("1.33.4", "3.5", None), ("1.35.0", "3.6", "go"), ("1.37.9", "3.7", "go")]
)
def test_the_version_picks_etcd_and_whether_kubernetes_is_compiled(version, etcd, compiled):
    planned = Recipe.of(Version.parse(version), ImageConfig())
    arguments = planned.root("lab").arguments
    assert (arguments["KUBERNETES"], arguments["ETCD"], arguments.get("KUBERNETES_FROM")) == (version, etcd, compiled)
    assert bool(planned.module_checksums("lab")) == bool(compiled)
    assert f"go.etcd.io/etcd/server/v3 v{etcd}." in (sources.ROOT / f"image/go/etcd-{etcd}/go.mod").read_text()


@pytest.mark.parametrize("boards", [["mono-gateway"], ["mono-gateway", "qemu"]])
def test_every_board_can_build_a_hop_of_each_minor(boards):
    target = Recipe.of(Version(1, 34, 3), ImageConfig(), boards)
    hops = target.for_pinned_versions()
    assert {hop.version.minor for hop in hops} == set(range(32, 38))
    for hop in hops:
        assert {replace(target, id=str(hop)).root(board).arguments["RELEASE"] for board in boards} == {str(hop)}
