import pytest

from monok8s.base.errors import Failure
from monok8s.model.board import Board
from monok8s.release.signatures import verified


def test_a_signed_manifest_is_read(bundle, key):
    assert verified(bundle.manifest_bytes, key.sign(bundle.manifest_bytes), key.public) == bundle.manifest


@pytest.mark.parametrize("case", ["other key", "changed byte", "other purpose", "no signature"])
def test_anything_else_is_refused(bundle, key, other_key, case):
    text = bundle.manifest_bytes
    signature = {
        "other key": lambda: other_key.sign(text),
        "changed byte": lambda: key.sign(text.replace(b"33", b"34")),
        "other purpose": lambda: key.sign(text, "git"),
        "no signature": lambda: b"",
    }[case]()
    with pytest.raises(Failure, match="not signed with this cluster's release key"):
        verified(text, signature, key.public)


def test_a_signed_file_name_cannot_leave_its_bundle(bundle, key):
    text = bundle.manifest_bytes.replace(b"root.zst", b"../root.zst")
    with pytest.raises(Failure, match=r"root\.file"):
        verified(text, key.sign(text), key.public)


@pytest.mark.parametrize(
    ("release", "board", "architecture"),
    [("v1.33.4+00000000", "lab", "amd64"), ("v1.33.4+1a2b3c4d", "qemu", "amd64"), ("v1.33.4+1a2b3c4d", "lab", "arm64")],
)
def test_a_signed_bundle_for_something_else_is_refused(bundle, release, board, architecture):
    with pytest.raises(Failure, match="correct the catalog"):
        bundle.manifest.require(release, Board(name=board, architecture=architecture, disk="", interface=""))
