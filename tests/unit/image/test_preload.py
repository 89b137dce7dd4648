import gzip
import hashlib
import json
import random
import tarfile

from tools import files

NAME = "docker.io/library/app:1"
CONFIG = b'{"architecture": "amd64"}'


def test_a_saved_image_becomes_an_archive_that_names_only_its_content(script, tmp_path):
    tree, saved, out = tmp_path / "tree", tmp_path / "saved", tmp_path / "out"
    manifest = {"Config": "c.json", "RepoTags": ["app:1"], "Layers": ["a/layer.tar", "again.tar", "packed"]}
    files.write(tree / "manifest.json", json.dumps([manifest]))
    files.write(tree / "a/layer.tar", "plain")
    (tree / "c.json").write_bytes(CONFIG)
    # Docker saves a repeated layer as a link.
    (tree / "again.tar").symlink_to("a/layer.tar")
    (tree / "packed").write_bytes(gzip.compress(b"packed"))
    files.write(saved / "saved.json", json.dumps({NAME: "0.tar"}))
    with tarfile.open(saved / "0.tar", "w") as tar:
        for child in tree.iterdir():
            tar.add(child, child.name)

    script("archives").main(saved, out)

    ((key, entry),) = json.loads((out / "preloaded.json").read_text()).items()
    assert (key, entry["name"]) == (f"preload:{NAME}", NAME)
    assert b"app:1" not in (out / entry["archive"]).read_bytes()
    with tarfile.open(out / entry["archive"]) as tar:

        def blob(descriptor):
            content = tar.extractfile(f"blobs/{descriptor['digest'].replace(':', '/')}").read()
            assert descriptor["digest"] == f"sha256:{hashlib.sha256(content).hexdigest()}"
            return content

        (listed,) = json.load(tar.extractfile("index.json"))["manifests"]
        assert listed["annotations"] == {"io.containerd.image.name": entry["contentName"]}
        image = json.loads(blob(listed))
        assert [blob(part) for part in (image["config"], *image["layers"][:2])] == [CONFIG, b"plain", b"plain"]
        assert [layer["mediaType"].rpartition(".")[2] for layer in image["layers"]] == ["tar", "tar", "tar+gzip"]


def test_a_large_file_starts_on_a_piece_of_its_archive_so_that_the_root_stores_it_once(script, tmp_path):
    oci, noise = script("oci"), random.Random(1)
    programs = {f"bin/{'n' * length}": noise.randbytes(300_000 + length) for length in (1, 99, 200)}
    (tmp_path / "tree/bin").mkdir(parents=True)
    for name, content in (programs | {"a small one": b"x"}).items():
        (tmp_path / "tree" / name).write_bytes(content)

    archive = tmp_path / oci.pack(tmp_path / "tree", NAME, "/bin/n", "amd64", tmp_path)["archive"]

    assert [archive.read_bytes().index(content) % oci.PIECE for content in programs.values()] == [0, 0, 0]
    with tarfile.open(archive) as tar:
        found = {path: stream.read() for layer in script("archives").layers(tar) for path, stream in layer}
    assert found == {f"/{name}": content for name, content in programs.items()} | {"/a small one": b"x"}
