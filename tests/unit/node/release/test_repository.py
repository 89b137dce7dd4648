import io

import pytest

from monok8s.base.errors import Failure
from monok8s.release import repository
from support.bundles import flipped, make_bundle

FOLDER = "v1.33.4-1a2b3c4d-lab"


@pytest.fixture
def add(tmp_path, key):
    def add(bundle, stream=None, signer=key, require_room=lambda _: None):
        upload = repository.Upload(manifest=bundle.manifest_bytes, signature=signer.sign(bundle.manifest_bytes))
        repository.add(tmp_path, upload, io.BytesIO(stream or bundle.stream), key.public, require_room)

    return add


def images(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if not file.name.startswith("manifest.json")}


def test_nothing_is_written_of_a_bundle_that_there_is_no_room_for(tmp_path, add, bundle):
    def refuse(size):
        raise Failure(f"no room for {size}")

    with pytest.raises(Failure, match=f"no room for {len(bundle.stream)}$"):
        add(bundle, require_room=refuse)
    assert [file.name for file in tmp_path.iterdir()] == [".lock"]


def test_the_first_bundle_under_an_id_stays(tmp_path, add, bundle):
    add(bundle)
    add(make_bundle(seed=1))
    assert [entry.url for entry in repository.catalog(tmp_path).releases] == [FOLDER]
    assert images(tmp_path / FOLDER) == bundle.packed
    assert (tmp_path / FOLDER / "manifest.json").read_bytes() == bundle.manifest_bytes


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[:-1], "1 bytes early"), (lambda data: flipped(data, -99), "cut off or changed")],
)
def test_a_damaged_upload_is_not_listed_and_can_be_sent_again(tmp_path, add, bundle, damage, message):
    with pytest.raises(Failure, match=message):
        add(bundle, damage(bundle.stream))
    assert repository.catalog(tmp_path).releases == ()
    (tmp_path / FOLDER / ".left-by-a-kill").touch()
    add(bundle)
    assert images(tmp_path / FOLDER) == bundle.packed


def test_another_stacks_bundle_leaves_no_file(tmp_path, add, bundle, other_key):
    with pytest.raises(Failure, match="not signed"):
        add(bundle, signer=other_key)
    assert list(tmp_path.iterdir()) == []


def test_keep_removes_every_other_release(tmp_path, add, bundle, key):
    for each in (bundle, make_bundle("v1.34.3+00000000"), make_bundle(board="qemu")):
        add(each)
    repository.keep(tmp_path, [bundle.manifest.id], key.public)
    kept = [FOLDER, "v1.33.4-1a2b3c4d-qemu"]
    assert [entry.url for entry in repository.catalog(tmp_path).releases] == kept
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == kept


@pytest.mark.parametrize("name", ["manifest.json", "manifest.json.sig", "kernel.zst", "root.zst"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda data: flipped(data, len(data) // 2), None],
    ids=["empty", "truncated", "garbled", "gone"],
)
def test_a_bundle_that_was_damaged_on_the_disk_is_dropped_and_can_be_sent_again(
    tmp_path, add, bundle, key, name, damage
):
    add(bundle)
    whole = (file := tmp_path / FOLDER / name).read_bytes()
    file.write_bytes(damage(whole)) if damage else file.unlink()
    repository.keep(tmp_path, [bundle.manifest.id], key.public)
    assert repository.catalog(tmp_path).releases == ()
    add(bundle)
    assert file.read_bytes() == whole


def test_a_bundles_boot_files_are_stored_with_it(tmp_path, add):
    add(bundle := make_bundle(boot=b"an archive"))
    assert images(tmp_path / FOLDER) == bundle.packed and len(bundle.packed) == 3
