"""The bill of materials of a small root, and the dates that a root must not hold."""

import hashlib
import json
import os
import shutil
import subprocess

import msgspec
import pytest
from msgspec.structs import replace

from monok8s.base import files
from monok8s.model.board import Commit
from monok8s.model.flavor import Flavor
from monok8s.model.release import Image, ReleaseInfo
from monok8s_pulumi.workstation import boards
from support.build import cyclonedx

DATE = 1_700_000_000
KERNEL_TREE = Commit(git="https://git.example/linux.git", commit="1" * 40)
STATUS = """\
Package: libstdc++6
Status: install ok installed
Architecture: amd64
Source: gcc-14 (14.2.0-19)
Version: 1:14.2.0-19+b1
Description: a library
 Package: not-one

Package: runc
Status: install ok installed
Architecture: amd64
Version: 1.1.15
Built-Using: golang-1.24 (= 1.24.4-1), golang-dbus (= 5.1.0-1)

Package: removed
Status: deinstall ok config-files
Architecture: all
Version: 1
"""
MODULES = """\
path\texample.com/tool/cmd
mod\texample.com/tool\t(devel)\t
dep\texample.com/Kept\tv2.0.0+incompatible\th1:a=
dep\texample.com/forked\tv1.0.0
=>\texample.com/fork\tv1.0.1\th1:b=
dep\texample.com/staged\tv0.0.0
=>\t./staging\t(devel)\t
build\tCGO_ENABLED=0
"""


def go_program():
    listing = bytes(16) + MODULES.encode() + bytes(16)
    strings = b"\x08go1.26.3" + bytes([len(listing) & 0x7F | 0x80, len(listing) >> 7]) + listing
    return b"\x7fELF the mark alone: \xff Go buildinf: \xff Go buildinf:\x08\x02" + bytes(16) + strings


def install(tree, name, made, installed):
    for suffix, date in ((".md5sums", made), (".list", installed)):
        files.write(file := tree / "var/lib/dpkg/info" / (name + suffix), "")
        os.utime(file, (date, date))


@pytest.fixture
def describe(script, tmp_path):
    def describe(board="lab", flavor=Flavor.DEBIAN):
        held = {
            "system/etc/os-release": f'ID={flavor}\nVERSION_ID="13"\n',
            "system/var/lib/dpkg/status": STATUS,
            "system/usr/lib/apk/db/installed": "P:musl\nV:1.2.5-r1\nA:x86_64\nL:MIT\no:musl\nt:5\n\n",
            "base/etc/os-release": 'ID=debian\nVERSION_ID="13"\n',
            "base/var/lib/dpkg/status": STATUS.partition("\n\n")[0],
            "base/usr/bin/fw_printenv": "\0Compiled with U-Boot 2025.01\n\0",
            "root/usr/lib/python3/dist-packages/a-1.dist-info/METADATA": "Name: Typing_Extensions\nVersion: 4.1\n",
            "root/usr/lib/python3/dist-packages/empty-1.dist-info/RECORD": "",
            "root/usr/lib/modules/6.12.1/modules.dep": "",
            "root/usr/lib/monok8s/release": "",
            "root/usr/local/bin/tool": go_program(),
            "root/usr/local/bin/script": b"#!" + go_program(),
            "image/server": go_program(),
        }
        for path, content in held.items():
            files.write(tmp_path / path, content)
        install(tmp_path / "system", "runc", DATE, DATE + 99)
        image = script("oci").pack(
            tmp_path / "image", "k8s.test:5000/team/dns:v1", "/server", "amd64", tmp_path / "root"
        )
        images = {"dns": msgspec.convert(image, Image)}
        settings = boards.find(board).board
        if settings.kernel:
            settings = replace(settings, kernel=replace(settings.kernel, source=KERNEL_TREE))
        info = ReleaseInfo(id="v1.34.3+00000000", board=settings, images=images, flavor=flavor)
        (tmp_path / "out").mkdir(exist_ok=True)
        listed = script("pack").write_sbom(info, tmp_path / "root", tmp_path, tmp_path / "out")
        content = listed.checked((tmp_path / "out" / listed.file).read_bytes())
        assert (tmp_path / "root/usr/lib/monok8s" / listed.file).read_bytes() == content
        return content.decode()

    return describe


def held_by(text):
    return {entry["ref"].partition("@sha256")[0]: entry["dependsOn"] for entry in json.loads(text)["dependencies"]}


def test_it_lists_each_part_with_what_is_built_into_it(describe):
    holds, runc = held_by(describe()), "pkg:deb/debian/runc@1.1.15?arch=amd64&distro=debian-13"
    assert [ref.partition("@sha256")[0] for ref in holds.pop("monok8s")] == [
        "debian",
        "pkg:deb/debian/libstdc%2B%2B6@1:14.2.0-19%2Bb1?arch=amd64&distro=debian-13&upstream=gcc-14%4014.2.0-19",
        runc,
        "pkg:generic/kubernetes@v1.34.3",
        "pkg:generic/u-boot-tools@2025.01",
        "pkg:oci/dns",
        "pkg:pypi/typing-extensions@4.1",
        "root:/usr/local/bin/tool",
    ]
    modules = ["Kept@v2.0.0%2Bincompatible", "fork@v1.0.1", "staged@v0.0.0", "tool"]
    modules = [*(f"pkg:golang/example.com/{module}" for module in modules), "pkg:golang/stdlib@1.26.3"]
    sources = ["golang-1.24@1.24.4-1", "golang-dbus@5.1.0-1"]
    assert holds == {
        runc: [f"pkg:deb/debian/{source}?arch=source&distro=debian-13" for source in sources],
        "pkg:oci/dns": ["k8s.test:5000/team/dns:v1:/server"],
        "k8s.test:5000/team/dns:v1:/server": modules,
        "root:/usr/local/bin/tool": modules,
    }


def test_a_board_has_its_kernel_and_alpine_its_own_packages_beside_the_initramfs(describe):
    listed = " ".join(held_by(describe("mono-gateway", Flavor.ALPINE))["monok8s"])
    assert "pkg:generic/linux@6.12.1?vcs_url=" in listed
    assert KERNEL_TREE.commit in listed
    assert "pkg:apk/alpine/musl@1.2.5-r1?" in listed and "pkg:generic/cri-o@1.34." in listed
    assert "libstdc" in listed and "runc" not in listed


@pytest.mark.parametrize("flavor", Flavor)
@pytest.mark.slow
def test_it_is_valid_cyclonedx(describe, flavor):
    cyclonedx.require_valid(describe("mono-gateway", flavor))


def test_its_date_and_serial_number_come_from_its_content(describe):
    first = describe()
    assert describe() == first
    assert json.loads(first)["metadata"]["timestamp"] == "2023-11-14T22:13:20Z"
    assert json.loads(describe("qemu"))["serialNumber"] != json.loads(first)["serialNumber"]


@pytest.mark.skipif(not shutil.which("go"), reason="needs Go")
def test_a_real_programs_modules_are_those_that_go_lists(script):
    program = shutil.which("pulumi-language-python") or shutil.which("go")
    said = subprocess.check_output(
        ["go", "version", "-m", program], text=True, env=os.environ | {"GOTOOLCHAIN": "local"}
    )
    with open(program, "rb") as stream:  # noqa: PTH123
        standard, *modules = script("sbom").go_modules(stream.read())
    rows = [line.split("\t")[1:] for line in said.splitlines()[1:]]
    assert f": go{standard.version}" in said.splitlines()[0]
    assert len(modules) == sum(row[0] in ("mod", "dep") for row in rows)
    assert {(path, version or "(devel)") for path, version in modules} <= {tuple(row[1:3]) for row in rows}


def system_built_on(day, tree):
    install(tree, "old", DATE - 10**7, day * 86400)
    install(tree, "new:amd64", DATE, day * 86400)
    install(tree, "without-checksums", day * 86400 + 1, day * 86400)
    for name in ("shadow", "shadow-"):
        files.write(tree / "etc" / name, f"root:*:{day}:0:99999:7:::\nexpired:!:0::::::\nageless:!:::::::\n", 0o640)
    files.write(tree / "run/openrc/deptree", str(day))
    return tree


def test_systems_built_on_two_days_become_one_dated_by_its_newest_package(script, tmp_path):
    archives = []
    for day in (20_000, 20_100):
        script("timestamps").normalize(tree := system_built_on(day, tmp_path / str(day)))
        archives.append(hashlib.sha256(script("cpio").pack(tree)).digest() if shutil.which("cpio") else None)
        assert (tree / "usr/lib/monok8s/built").read_text() == f"{DATE}\n"
        for shadow in tree.glob("etc/shadow*"):
            assert shadow.read_text() == "root:*:19675:0:99999:7:::\nexpired:!:0::::::\nageless:!:::::::\n"
            assert shadow.stat().st_mode & 0o777 == 0o640
        assert list((tree / "run").iterdir()) == []
    assert archives[0] == archives[1]
