"""From the user's folder, through its archive, onto a root."""

import os
import ssl

import pytest

from monok8s_pulumi.build import additions
from monok8s_pulumi.config.checks import overlay
from support.build.authority import authority
from tools import files


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    files.write(root / "usr/bin/busybox", "busybox")
    (root / "usr/sbin").mkdir()
    (root / "usr/sbin/init").symlink_to("../bin/busybox")
    (root / "sbin").symlink_to("usr/sbin")
    return root


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
def lay_over(script, folder, root, tmp_path):
    def lay_over():
        additions.write_overlay(overlay.read(str(folder)), tmp_path / "overlay.tar")
        script("overlay").lay_over(tmp_path / "overlay.tar", root)

    return lay_over


def test_a_link_is_replaced_and_not_written_through(folder, root, lay_over):
    files.write(folder / "sbin/init", "#!/bin/sh\n")
    (folder / "sbin/init").chmod(0o700)
    lay_over()
    assert (root / "usr/sbin/init").read_text() == "#!/bin/sh\n"
    assert (root / "usr/sbin/init").lstat().st_mode == 0o100755
    assert (root / "usr/bin/busybox").read_text() == "busybox"
    assert (root / "sbin").is_symlink()


def test_a_files_other_names_keep_their_content(folder, root, lay_over):
    (root / "usr/bin/ash").hardlink_to(root / "usr/bin/busybox")
    files.write(folder / "usr/bin/ash", "mine")
    lay_over()
    assert [(root / "usr/bin" / name).read_text() for name in ("ash", "busybox")] == ["mine", "busybox"]


@pytest.mark.parametrize("target", ["/usr/sbin", "../../../usr/sbin"])
def test_a_linked_folder_is_followed_inside_the_root(folder, root, lay_over, target):
    (root / "linked").symlink_to(target)
    files.write(folder / "linked/overlay-test", "mine")
    lay_over()
    assert (root / "usr/sbin/overlay-test").read_text() == "mine"


@pytest.mark.parametrize("target", ["nowhere", "linked", "usr/bin/busybox"])
def test_a_folder_replaces_a_link_that_leads_to_none(folder, root, lay_over, target):
    (root / "linked").symlink_to(target)
    files.write(folder / "linked/a", "mine")
    lay_over()
    assert ((root / "linked").lstat().st_mode, (root / "linked/a").read_text()) == (0o40755, "mine")


def test_links_and_odd_names_arrive_as_they_are(folder, root, lay_over):
    name = os.fsdecode(b".wh.caf\xe9 " + b"x" * 120)
    (folder / name).touch(0o600)
    (folder / "link").symlink_to("/not/here")
    lay_over()
    assert ((root / name).stat().st_mode, str((root / "link").readlink())) == (0o100644, "/not/here")


def test_a_file_does_not_replace_a_folder(folder, lay_over):
    files.write(folder / "usr/bin", "mine")
    with pytest.raises(SystemExit, match="/usr/bin is a directory in the root"):
        lay_over()


def test_a_local_ca_joins_the_bundle_once(script, folder, root, lay_over):
    shipped, own = (authority(name) for name in ("shipped", "own"))
    bundle = root / "etc/ssl/certs/ca-certificates.crt"
    files.write(bundle, shipped.rstrip())
    files.write(folder / "usr/local/share/ca-certificates/site/own.crt", own.replace("\n", "\r\n"))
    lay_over()
    for _ in range(2):
        script("overlay").trust_certificates(root)
    assert bundle.read_text() == shipped + own
    assert len(ssl.create_default_context(cafile=bundle).get_ca_certs()) == 2
