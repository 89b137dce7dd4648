import hashlib
import json
import shutil

import pytest

from monok8s_pulumi.workstation import sources
from tools import files
from tools.programs import vendors


@pytest.fixture
def pin(tmp_path):
    files.write(tmp_path / "tree/go/bin/go", "program", 0o755)
    shutil.make_archive(tmp_path / "go", "gztar", tmp_path / "tree")
    archive = tmp_path / "go.tar.gz"
    return {"url": archive.as_uri(), "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}


def test_the_pinned_archive_is_unpacked(script, pin, tmp_path):
    script("tarball").install(pin, tmp_path / "out")
    assert (tmp_path / "out/go/bin/go").stat().st_mode & 0o100


@pytest.mark.parametrize(
    ("other", "words"),
    [({"sha256": "0" * 64}, "not have the checksum"), ({"url": "file:///no"}, "cannot be down")],
)
def test_any_other_is_not(script, pin, tmp_path, other, words):
    with pytest.raises(SystemExit, match=f"^error: .*{words}"):
        script("tarball").install(pin | other, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_every_workstation_builds_with_one_version_of_go():
    pinned = json.loads((sources.ROOT / "image/versions.json").read_text())
    assert pinned["go-on-arm64"].items() <= json.loads(vendors.PINS.read_text())["Linux-aarch64"]["go"].items()
    assert f"/go{pinned['go']['spec'].split()[0].removeprefix('go==')}." in pinned["go-on-arm64"]["url"]
