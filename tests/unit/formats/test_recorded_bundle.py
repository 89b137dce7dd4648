"""Today's code reads the bundles of released commits, and their code reads today's."""

import base64
import hashlib
import io
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from monok8s.base import documents, files
from monok8s.boot import disk
from monok8s.install.rules import install
from monok8s.model import names
from monok8s.model.slot import Slot
from monok8s.model.versions import ReleaseId
from monok8s.release import images, repository, signatures
from monok8s.release.rules.manifest import Attachment, parse_catalog
from monok8s_pulumi.build import archive, bundles
from monok8s_pulumi.build.recipe import Recipe
from monok8s_pulumi.config import ImageConfig
from monok8s_pulumi.workstation import cache
from support.bundles import PATH, make_bundle, tool
from support.recorded import of_each_release, recorded, released_source
from unit.workstation.fakes import KEYS

RELEASE = "v1.33.4+1a2b3c4d"
# As `ctl` does it, with a folder in the place of the node's.
RELEASED_NODE = """
import os, pathlib, sys
from monok8s.cli import shell
from monok8s.host import depot, flash
from monok8s.model import install
assert pathlib.Path(depot.__file__).is_relative_to(pathlib.Path.cwd())
os.sync = lambda: None
if sys.argv[1] == "flash":
    flash.flash(shell.request(install.FlashRequest), sys.stdin.buffer)
else:
    depot.add(pathlib.Path("depot"), shell.request(depot.Upload), sys.stdin.buffer, sys.argv[2], lambda _: None)
"""


@pytest.fixture
def stored(commit, tmp_path):
    """The bundle's folder in a depot."""
    for name, text in recorded(commit, "bundle")["depot"].items():
        files.write(tmp_path / "depot" / name, base64.b64decode(text))
    catalog = parse_catalog((tmp_path / "depot" / names.CATALOG).read_bytes())
    return tmp_path / "depot" / catalog.entry(ReleaseId.parse(RELEASE), "lab").url


def held(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def release_key(commit):
    return recorded(commit, "documents")["public keys"]["release"]


@of_each_release
def test_a_node_verifies_and_unpacks_it(commit, stored):
    tool("zstd")
    content, pieces = held(stored), []
    manifest = signatures.verified(content[names.MANIFEST], content[names.SIGNATURE], release_key(commit))
    assert (manifest.id, manifest.flavor, manifest.sbom) == (RELEASE, "debian", None)
    for image in manifest.files:
        images.unpack(image, [content[image.file]], pieces.append)
    assert pieces == [b"a kernel\n" * 99, b"a root\n" * 999]


@of_each_release
def test_it_goes_from_a_cache_to_the_same_place_in_a_depot(commit, stored, tmp_path, monkeypatch):
    monkeypatch.setenv("MONOK8S_CACHE", str(tmp_path / "cache"))
    content = held(stored)
    for name in content.keys() - {names.SIGNATURE}:
        files.write(cache.release(RELEASE, "lab") / name, content[name])
    bundle = bundles.ensure(Recipe(id=RELEASE, image=ImageConfig()), "lab", KEYS)
    upload = repository.Upload(manifest=bundle.signed, signature=content[names.SIGNATURE])
    repository.add(tmp_path / "new", upload, io.BytesIO(b"".join(bundle.images())), release_key(commit), lambda _: None)
    assert held(tmp_path / "new" / stored.name) == content
    assert repository.catalog(tmp_path / "new") == repository.catalog(stored.parent)


@of_each_release
def test_its_file_for_working_offline_opens(commit, stored, tmp_path):
    (tmp_path / "file").write_bytes(base64.b64decode(recorded(commit, "bundle")["offline"]))
    with archive.opened(tmp_path / "file") as opened:
        (part,) = opened.index.parts
        content = {file.name: b"".join(chunks) for file, chunks in opened.contents(part)}
    assert part.key == ("release", RELEASE, "lab")
    assert content == {name: data for name, data in held(stored).items() if name != names.SIGNATURE}


@of_each_release
def test_its_installer_and_its_depot_take_a_bundle_of_today(commit, tmp_path):
    for name in ("sfdisk", "mkfs.ext4", "wipefs"):
        tool(name)
    released_source(f"{commit}:node-runtime", tmp_path)
    made, sbom = make_bundle(), b"{}" * 200_000
    listed = Attachment(file="sbom.cdx.json", file_size=len(sbom), file_sha256=hashlib.sha256(sbom).hexdigest())
    for name, content in (made.packed | {listed.file: sbom}).items():
        files.write(tmp_path / "bundle" / name, content)
    signed = documents.encode(manifest := replace(made.manifest, sbom=listed))
    bundle = bundles.Bundle(tmp_path / "bundle", manifest, signed, bundles.sign(signed, KEYS))

    def send(request, *arguments):
        stream = b"".join([documents.encode(request), b"\n", *bundle.images()])
        command = [sys.executable, "-c", RELEASED_NODE, *arguments]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": PATH}, input=stream, check=True)

    send(repository.Upload(manifest=bundle.signed, signature=bundle.signature), "depot", KEYS.release.public)
    (entry,) = repository.catalog(tmp_path / "depot").releases
    assert made.packed.items() <= held(tmp_path / "depot" / entry.url).items()

    (path := tmp_path / "disk").touch()
    os.truncate(path, 12 << 30)
    claim = install.Claim(identity=install.Identity(stack="ours", device="w1", generation=1), disk=str(path))
    keys = {"host_key": "", "authorized_keys": (), "release_key": ""}
    send(install.FlashRequest(claim=claim, manifest=manifest, cluster_env="", **keys), "flash")
    with disk.opened(path) as written:
        assert all(images.is_written(written, *pair) for pair in manifest.placed(Slot.A))
    path.unlink()
