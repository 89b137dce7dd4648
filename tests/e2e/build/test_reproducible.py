"""Two workstations that share only the lock file build one release, and get the same bytes."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.build import cyclonedx
from support.bundles import output
from support.lab.workstation import Workstation, eventually

ENGINE = "monok8s-test-reproducible"
DATA, PID = Path("/var/lib", ENGINE), Path("/run", ENGINE, "docker.pid")
pytestmark = [pytest.mark.full, pytest.mark.skipif(os.geteuid() != 0, reason="an engine and a mount need root")]


@contextmanager
def empty_engine(disk):
    """On a new ext4, since each one lists a folder's files in an order of its own."""
    output("mkfs.ext4", "-q", "-O^has_journal", disk, "16G")
    DATA.mkdir(exist_ok=True)
    subprocess.run(["mount", "-o", "loop", disk, DATA], check=True)
    try:
        yield
    finally:
        if PID.exists():
            os.kill(int(PID.read_text()), signal.SIGTERM)
            eventually(lambda: not PID.exists(), "the engine has ended")
        subprocess.run(["umount", "--recursive", "--lazy", DATA], check=True)
        DATA.rmdir()
        disk.unlink()


def build(folder, prepare=lambda _: None, **variables):
    own = {"MONOK8S_CACHE": str(folder / "cache"), "MONOK8S_ENGINE_NAME": ENGINE, "DOCKER_HOST": ""}
    machine = Workstation(folder, "unused", **own, **variables)
    prepare(machine.checkout)
    (machine.checkout / "build.env.work").write_text("BOARD=lab\nKUBE_VERSION=1.33.4\n")
    with empty_engine(folder / "engine.img"):
        assert "bootstrapping Debian" in machine.make("release")
    return machine.checkout / "out/bundle"


def as_someone_else_has_it(checkout):
    (checkout / "node-runtime/monok8s/left-by-a-branch").mkdir()
    for path in (path for path in checkout.rglob("*") if not path.is_symlink()):
        path.chmod(0o2700 if path.is_dir() else 0o700)
        os.utime(path, (1e9, 1e9))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return build(tmp_path_factory.mktemp("first"))


def checksums(bundle):
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in bundle.iterdir()}


def purls(bundle):
    return {component.get("purl", "") for component in json.loads((bundle / "sbom.cdx.json").read_text())["components"]}


def test_a_second_build_gives_the_same_bundle(first, tmp_path_factory):
    def prepare(checkout):
        shutil.copy(first.parents[1] / "monok8s.lock.json", checkout)
        as_someone_else_has_it(checkout)

    second = build(tmp_path_factory.mktemp("second"), prepare, TZ="Pacific/Chatham")
    assert checksums(second) == checksums(first)
    assert set(checksums(first)) == {"manifest.json", "kernel.img.zst", "root.img.zst", "sbom.cdx.json"}


def test_the_root_does_not_hold_the_day_of_its_build(first):
    """Both builds ran on one day, so they could not differ in it."""
    root = output("zstd", "--decompress", "--stdout", first / "root.img.zst")
    day = int((first / "manifest.json").stat().st_mtime // 86400)
    dated = json.loads((first / "sbom.cdx.json").read_text())["metadata"]["timestamp"]
    if dated[:10] == (today := time.strftime("%Y-%m-%d", time.gmtime(day * 86400))):
        pytest.skip("one of Debian's packages is from today")
    assert b"root:*:" in root
    assert [mark for mark in (f":{day}:", today) if mark.encode() in root] == []


def test_the_sbom_lists_each_kind_of_part(first):
    listed = purls(first)
    for start in (
        "pkg:deb/debian/openssh-server@",
        "pkg:pypi/msgspec@",
        "pkg:golang/github.com/coredns/coredns@v",
        "pkg:golang/go.etcd.io/etcd/server/v3@v3.5.",
        "pkg:golang/stdlib@",
        "pkg:generic/kubernetes@v1.33.4",
        "pkg:generic/u-boot-tools@",
        "pkg:oci/kube-apiserver@sha256:",
    ):
        assert any(purl.startswith(start) for purl in listed), start
    cyclonedx.require_valid((first / "sbom.cdx.json").read_text())
