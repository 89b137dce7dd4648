"""Debian's packages in the lock file: what they count for, how they are fetched, and `monok8s update`."""

import json
import sys
import tarfile
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from monok8s.base.errors import Failure
from monok8s.model.versions import Version
from monok8s_pulumi.build import aptproxy, docker, nodecontrol, recipe
from monok8s_pulumi.build.debian import apt, images, pins, resolving, update
from monok8s_pulumi.build.fetch import lockfile
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.build.releaseinputs import Source
from monok8s_pulumi.cli import main
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import boards, sources
from support.build import mirror
from support.build.debian import content


@pytest.fixture(autouse=True)
def project(own_lock, tmp_path, monkeypatch):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(aptproxy, "_chosen", "")
    source = Source.read()
    monkeypatch.setattr(Source, "read", lambda: source)


def release(board="lab", **image):
    return Recipe.of(Version(1, 34, 3), ImageConfig(**image), [board])


def names():
    qemu = boards.find("qemu")
    return {
        "lab": release().id,
        "lab with jq": release(packages=("jq",)).id,
        "qemu": release("qemu").id,
        "initramfs": recipe.part("initramfs", boards.find("lab")).tag,
        "medium": recipe.part("medium", qemu).tag,
        "kernel": recipe.kernel_of(qemu).tag,
        "node-control": nodecontrol.name("example.com/team"),
    }


@pytest.mark.parametrize(
    ("package", "unchanged"),
    [
        ("openssl", {"kernel"}),
        ("u-boot", {"kernel"}),
        ("busybox-static", set()),
        ("linux-source-6.12", {"lab", "lab with jq", "initramfs", "node-control"}),
        ("jq", {"lab", "qemu", "initramfs", "medium", "kernel", "node-control"}),
    ],
)
def test_a_newer_package_changes_nothing_until_an_update_and_then_only_what_holds_it(debian, package, unchanged):
    before = names()
    debian.versions[package], debian.opened = "2", []
    assert (names(), debian.opened) == (before, [])
    assert update.run(write=True) == [(package, "1", "2", False)]
    assert {name for name, now in names().items() if now == before[name]} == unchanged


def test_the_same_files_at_another_address_are_the_same_release(debian):
    before = names()
    debian.url = "http://127.0.0.2:9"
    assert (update.run(write=True), names()) == ([], before)


def test_adding_a_package_raises_no_pin_and_removing_it_gives_the_earlier_release(debian):
    plain = release()
    debian.versions["openssl"] = "2"
    build = release(packages=("jq",)).root("lab")
    assert build.arguments["SYSTEM_PACKAGES"] == plain.root("lab").arguments["SYSTEM_PACKAGES"]
    assert build.packages[-1].keys() == {"jq", "openssl"}
    assert release() == plain
    assert update.run(write=True) == [("openssl", "1", "2", False)]
    assert release(packages=("jq",)).root("lab").packages[-1].keys() == {"jq"}


def test_a_monok8s_that_installs_other_packages_pins_the_system_again(monkeypatch):
    release()
    listed = resolving._system_names()
    monkeypatch.setattr(resolving, "_system_names", lambda: [*listed, "jq"])
    assert "jq" in release().package_sets()["system/amd64"].packages


def test_an_update_between_the_plan_and_the_build_is_named(debian):
    planned = release()
    debian.versions["openssl"] = "2"
    update.run(write=True)
    with pytest.raises(Failure, match=r"monok8s\.lock\.json has changed since"):
        planned.root("lab")


def test_a_process_that_was_slower_takes_the_others_pins(debian, monkeypatch):
    def late(keys, known):
        monkeypatch.setattr(resolving, "current", current)
        pins.sets(keys)
        debian.versions["u-boot"] = "2"
        return current(keys, known)

    current = resolving.current
    monkeypatch.setattr(resolving, "current", late)
    assert pins.packages("source/u-boot")["u-boot"].version == "1"


@pytest.mark.parametrize(
    ("packages", "cause"),
    [
        (("jq", "absent"), r"absent cannot be installed from Debian trixie \(Unable to locate package absent\)"),
        (("jq", "ntpsec"), "ntpsec conflicts with a package that a node needs"),
        (("udisks2",), "udisks2 brings systemctl, .*"),
        (("exim4", "postfix"), "the list as a whole cannot be installed .*"),
    ],
)
def test_a_package_that_cannot_be_added_is_named_before_any_build(debian, own_lock, packages, cause):
    debian.versions["absent"], debian.depends["udisks2"] = None, ["systemd"]
    debian.conflicts = [("ntpsec", "chrony"), ("systemd", "systemd-standalone-sysusers"), ("exim4", "postfix")]
    with pytest.raises(Failure, match=rf"\Aimage\.packages: {cause}; correct or remove it\Z"):
        release(packages=packages)
    assert not own_lock.exists()


def test_a_list_that_cannot_be_installed_any_longer_holds_back_no_update(debian, caplog):
    release(packages=("jq",))
    debian.versions |= {"jq": None, "openssl": "2"}
    assert update.run(write=True) == [("openssl", "1", "2", False)]
    assert "added/amd64/jq is no longer pinned" in caplog.text
    assert lockfile.package_sets().keys() == {"system/amd64", "source/u-boot"}


def test_an_update_that_fails_halfway_leaves_the_file(debian, own_lock):
    names()
    before = own_lock.read_bytes()
    debian.versions |= {"openssl": "2", "u-boot": None}
    with pytest.raises(Failure, match="lacks a package of source/u-boot"):
        update.run(write=True)
    assert own_lock.read_bytes() == before


def command(monkeypatch, *arguments, image=""):
    monkeypatch.setattr(Stack, "pulumi", lambda *_: "dev")
    monkeypatch.setattr(Stack, "setting", lambda *_: image)
    monkeypatch.setattr(sys, "argv", ["monok8s", "update", *arguments])
    with pytest.raises(SystemExit) as ended:
        main.main()
    return ended.value.code


def test_the_command_lists_what_changes_and_marks_security_updates(debian, own_lock, monkeypatch, capsys):
    assert "pins none of Debian's packages yet" in command(monkeypatch)
    debian.depends["chrony"] = ["libold"]
    release()
    lockfile.record("v1.36.8/go", kept := {"k8s.io/api": "sha256:" + "a" * 64})
    before = own_lock.read_bytes()
    debian.versions, debian.security = {"openssl": "2", "chrony": "3"}, {"openssl", "runc"}
    debian.depends["chrony"] = ["libnew"]
    assert command(monkeypatch, "--dry-run") == 0
    assert own_lock.read_bytes() == before
    listed = capsys.readouterr().out
    assert [line.split() for line in listed.splitlines()[1:5]] == [
        ["chrony", "1", "3"],
        ["libnew", "-", "1"],
        ["libold", "1", "-"],
        ["openssl", "1", "2", "security"],
    ]
    assert command(monkeypatch, image=json.dumps({"aptProxy": "127.0.0.1:3142"})) == 0
    assert aptproxy.variables() == {"http_proxy": "http://127.0.0.1:3142"}
    assert capsys.readouterr().out.startswith(listed + "Updated monok8s.lock.json")
    assert lockfile.entry("v1.36.8/go") == kept
    command(monkeypatch)
    assert "has the newest" in capsys.readouterr().out


def test_an_old_lock_file_warns_until_an_update_even_one_that_changes_nothing(own_lock):
    assert pins.warning(now := datetime.now(UTC)) == ""
    release()
    assert pins.warning(now + timedelta(days=29)) == ""
    assert "pinned 31 days ago" in pins.warning(now + timedelta(days=31, hours=1))
    own_lock.write_text(own_lock.read_text().replace('"resolved": "20', '"resolved": "19', 1))
    assert pins.warning(now)
    assert (update.run(write=True), pins.warning(now)) == ([], "")


@pytest.fixture
def served(debian, monkeypatch, tmp_path):
    """The archive's files, and the images that the engine gets."""

    def call(_, archive, tag, timeout):
        with tarfile.open(archive) as tar:
            engine[tag] = {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}

    engine = {}
    monkeypatch.setattr(docker, "call", call)
    monkeypatch.setattr(docker, "inspect", lambda _, tag: engine.get(tag))
    with mirror.serving(files := mirror.Content()) as debian.url:
        path = urlsplit(pins.packages("linux")["linux-source-6.12"].url).path
        files.files[path] = content("linux-source-6.12", "1", "amd64")
        yield files, engine


def test_the_cache_keeps_a_package_that_leaves_the_archive(served, monkeypatch, tmp_path):
    (files, engine), packages = served, pins.packages("linux")
    (held,) = files.files.values()
    images.ensure(packages)
    files.files.clear()
    engine.clear()
    images.ensure(packages)
    assert engine.pop(images.tag(packages)) == {"additions/linux-source-6.12.deb": held}
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "another cache"))
    with pytest.raises(Failure, match=r"pins linux-source-6\.12 1, which is no longer in .*; run `monok8s update`"):
        images.ensure(packages)


def test_a_package_that_differs_from_its_pin_reaches_no_build(served):
    files, engine = served
    files.files = dict.fromkeys(files.files, b"another")
    with pytest.raises(Failure, match=r"should have the checksum .* image\.aptProxy"):
        images.ensure(pins.packages("linux"))
    assert engine == {}


@pytest.mark.parametrize(
    ("old", "new"),
    [('"openssl": {', '"../openssl": {'), ("http://", "file://"), ("system/amd64", "system"), ('Z",', '",')],
)
def test_a_lock_file_is_not_trusted(own_lock, old, new):
    release()
    own_lock.write_text(own_lock.read_text().replace(old, new, 1))
    with pytest.raises(Failure, match=r"(?s)monok8s\.lock\.json is damaged .* restore it from version control"):
        release()


def test_the_lock_file_is_the_projects_from_any_of_its_directories(tmp_path, monkeypatch):
    monkeypatch.delenv(lockfile.VARIABLE)
    (tmp_path / "tftp").mkdir()
    monkeypatch.chdir(tmp_path / "tftp")
    assert lockfile.file() == sources.ROOT / lockfile.NAME
    (tmp_path / "Pulumi.yaml").touch()
    assert lockfile.file() == tmp_path / lockfile.NAME


def test_apts_list_of_files_is_read():
    checksum = f"SHA256:{'a' * 64}"
    found = apt.files_in(
        f"'http://h/p/login.defs_4.17-0%2bdeb13u1_all.deb' login.defs_1%3a4.17-0+deb13u1_all.deb 186 {checksum}\n"
        f"'http://h/p/u-boot_2025.01.orig.tar.bz2' u-boot_2025.01.orig.tar.bz2 328 {checksum}\n"
        f"'http://h/p/u-boot_2025.01.orig.tar.bz2.asc' u-boot_2025.01.orig.tar.bz2.asc 4 {checksum}"
    )
    assert {name: (one.version, one.url[-4:]) for name, one in found.items()} == {
        "login.defs": ("1:4.17-0+deb13u1", ".deb"),
        "u-boot": ("2025.01", ".bz2"),
    }
