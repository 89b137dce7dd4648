"""The root that pack.py lays out, from parts that hold next to nothing."""

import json
import tomllib

import pytest

from monok8s.base import documents
from monok8s.model.flavor import Flavor
from monok8s.model.release import ReleaseInfo
from monok8s_pulumi.build import additions
from monok8s_pulumi.config.checks import overlay
from monok8s_pulumi.workstation import boards
from support.build.authority import authority
from tools import files

PAUSE = {"name": "k8s.test/pause:3.10", "contentName": "localhost/monok8s/preloaded:0", "archive": "pause.tar"}


@pytest.fixture
def lay_out(script, tmp_path):
    def lay_out(flavor, board, packages="t:1"):
        database = "usr/lib/apk/db/installed" if flavor is Flavor.ALPINE else "var/lib/dpkg/status"
        held = {f"system/{path}": "" for path in ("usr/lib/cni/bridge", "usr/bin/busybox", "var/log/build")}
        held |= {"node-control/ctl": "", "runtime/ctl": "", "boot/kernel/usr/a": ""}
        held |= {f"cluster/{script('cluster').LISTING}": json.dumps({"pause": PAUSE})}
        held |= {f"addons/{script('pack').ADDON_LISTING}": "{}"}
        held |= {f"preload/{script('archives').LISTING}": "{}"}
        held |= {"system/usr/lib/apk/db/installed": "t:1", f"system/{database}": packages}
        for path, content in held.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(content)
        for folder in ("etc/runlevels/default", "etc/conf.d", "usr/sbin"):
            (tmp_path / "system" / folder).mkdir(parents=True)
        root = tmp_path / "root"
        script("pack").lay_out_root("v1.34.3+00000000", {}, boards.find(board).board, tmp_path, root, flavor)
        return root

    return lay_out


@pytest.mark.parametrize("board", ["lab", "qemu-arm64"])
@pytest.mark.parametrize("flavor", Flavor)
def test_a_root_has_one_runtime_and_a_login_where_the_board_has_a_console(lay_out, flavor, board):
    root = lay_out(flavor, board)
    assert documents.decode((root / "usr/lib/monok8s/release.json").read_bytes(), ReleaseInfo, "it").flavor is flavor
    assert [one for one in Flavor if (root / "etc/init.d" / one.runtime).exists()] == [flavor]
    (settings,) = (file.read_text() for file in root.glob("etc/*/*") if file.name in ("crio.conf", "config.toml"))
    assert PAUSE["name"] in json.dumps(tomllib.loads(settings))
    assert (root / "etc/conf.d/crio").exists() == (flavor is Flavor.ALPINE and board == "lab")
    assert ((root / "usr/lib/monok8s/packages").read_text(), list((root / "var").iterdir())) == ("t:1", [])

    gettys = [line.split(":")[0] for line in (root / "etc/inittab").read_text().splitlines() if "getty" in line]
    assert gettys == ([] if board == "lab" else ["ttyAMA0"])
    assert (root / "usr/lib/monok8s/login").exists() == bool(gettys)


def test_a_root_trusts_the_overlays_ca(lay_out, tmp_path):
    bundle, shipped, own = "etc/ssl/certs/ca-certificates.crt", authority("shipped"), authority("own")
    files.write(tmp_path / "system" / bundle, shipped)
    files.write(tmp_path / "files/usr/local/share/ca-certificates/own.crt", own)
    (tmp_path / "overlay").mkdir()
    additions.write_overlay(overlay.read(str(tmp_path / "files")), tmp_path / "overlay/overlay.tar")
    assert (lay_out(Flavor.DEBIAN, "lab") / bundle).read_text() == shipped + own


@pytest.mark.parametrize(("package", "kept"), [("perl-base", False), ("perl", True)])
def test_perls_modules_stay_only_with_perl(lay_out, tmp_path, package, kept):
    modules = ("usr/share/perl/5.40/Carp.pm", "usr/lib/x86_64-linux-gnu/perl/5.40/B.pm")
    needed = ("usr/lib/x86_64-linux-gnu/libperl.so.5.40", "usr/lib/x86_64-linux-gnu/perl-base/Carp.pm")
    for path in (*modules, *needed):
        files.write(tmp_path / "system" / path, "")
    root = lay_out(Flavor.DEBIAN, "lab", f"Package: {package}\nStatus: install ok installed\n")
    assert [(root / path).exists() for path in (*modules, *needed)] == [kept, kept, True, True]
