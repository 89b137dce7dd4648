import io
import json
import os
import tarfile
import tomllib

import pytest

from monok8s.model import minors
from monok8s.model.flavor import Flavor
from monok8s_pulumi.workstation import sources
from support.build import alpine

FILES = sources.ROOT / "image/alpine"


def plant(root, entries):
    """A value that starts with `->` is a link."""
    for path, content in entries.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("->"):
            (root / path).symlink_to(content[2:])
        else:
            (root / path).write_text(content)


def test_after_the_merge_every_old_path_reads_the_best_of_its_two_files(script, tmp_path):
    entries = {
        "bin/busybox": "busybox",
        "bin/sh": "->/bin/busybox",
        "sbin/init": "->../bin/busybox",
        "usr/bin/coreutils": "coreutils",
        "bin/cp": "->../usr/bin/coreutils",
        "usr/bin/cp": "->/bin/busybox",
        "bin/mount": "util-linux",
        "usr/bin/mount": "->../../bin/mount",
        "usr/sbin/ip": "iproute2",
        "sbin/ip": "->/bin/busybox",
        "usr/lib/libz.so.1": "zlib",
        "lib/libz.so.1": "->../usr/lib/libz.so.1",
        "lib/apk/db/installed": "packages",
        "usr/lib/apk/exec/script": "script",
        "lib/ld-musl.so.1": "musl",
        "lib/libc.musl.so.1": "->ld-musl.so.1",
        "usr/lib/libc.so": "->../../lib/ld-musl.so.1",
        "etc/passwd": "users",
        "lib/passwd": "->../etc/passwd",
    }
    plant(tmp_path, entries)
    for _ in range(2):
        script("alpine").merge_usr(tmp_path)
    expected = {path: content for path, content in entries.items() if not content.startswith("->")}
    expected |= {"bin/sh": "busybox", "sbin/init": "busybox", "bin/cp": "coreutils", "usr/bin/cp": "coreutils"}
    expected |= {"usr/bin/mount": "util-linux", "sbin/ip": "iproute2", "lib/libz.so.1": "zlib", "lib/passwd": "users"}
    expected |= {"lib/libc.musl.so.1": "musl", "usr/lib/libc.so": "musl"}
    assert expected.keys() == entries.keys()
    assert all((tmp_path / path).resolve().is_relative_to(tmp_path) for path in entries)
    assert {path: (tmp_path / path).read_text() for path in entries} == expected
    assert [str((tmp_path / name).readlink()) for name in ("bin", "sbin", "lib")] == ["usr/bin", "usr/sbin", "usr/lib"]


@pytest.fixture
def parts(tmp_path):
    system = {
        "bin/busybox": "busybox",
        "etc/shadow": "root:!::0:::::\nbin:!::0:::::\n",
        "etc/init.d/sshd": "Alpine's",
        "etc/securetty": "tty1",
        "etc/ssh/ssh_host_ed25519_key": "secret",
        "usr/bin/crio": "->/bin/busybox",
    }
    plant(tmp_path / "system", system)
    plant(tmp_path, {"glibc/usr/lib64/ld-linux.so": "glibc", "crio/archive.tar.gz": ""})
    (tmp_path / "crio/archive.tar.gz").write_bytes(alpine.crio_bundle())
    return tmp_path


def test_the_system_gets_the_programs_that_crio_conf_names_and_loses_its_identity(script, parts):
    script("alpine").main(parts, root := parts / "out")
    settings = tomllib.loads((FILES / "etc/crio/crio.conf").read_text())["crio"]["runtime"]
    named = [one[key] for one in settings["runtimes"].values() for key in ("runtime_path", "monitor_path")]
    for path in (*named, settings["pinns_path"], "/usr/bin/crio", "/usr/bin/crictl", "/usr/lib/cni/bridge"):
        assert os.access(f"{root}{path}", os.X_OK), path
    assert not (root / "usr/lib/cni/LICENSE").exists()
    assert [(root / path).read_text() for path in ("bin/busybox", "lib64/ld-linux.so")] == ["busybox", "glibc"]
    assert (root / "etc/shadow").read_text() == "root:*::0:::::\nbin:!::0:::::\n"
    assert [path.name for path in (root / "etc").rglob("*") if path.is_file()] == ["shadow"]


def test_an_archive_that_is_not_crios_names_what_it_lacks(script, parts):
    with tarfile.open(parts / "crio/archive.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("cri-o/bin/crio"), io.BytesIO())
    with pytest.raises(SystemExit, match="has no bridge, conmon, crictl, "):
        script("alpine").main(parts, parts / "out")


def test_crio_crictl_and_the_kubelet_agree():
    settings = tomllib.loads((FILES / "etc/crio/crio.conf").read_text())["crio"]
    assert f"unix://{settings['api']['listen']}" == Flavor.ALPINE.cri_socket
    assert (FILES / "etc/crictl.yaml").read_text().split() == ["runtime-endpoint:", Flavor.ALPINE.cri_socket]
    assert (FILES / "etc/init.d" / Flavor.ALPINE.runtime).exists()
    assert json.loads((FILES / settings["image"]["signature_policy"][1:]).read_text())["default"]


@pytest.mark.parametrize("version", [*sources.pinned_versions(), *(minor.patch for minor in minors.ALL)], ids=str)
def test_each_kubernetes_has_the_crio_of_its_minor(version):
    assert sources.alpine_versions(version)[1].startswith("{}.{}.".format(*version.series))
