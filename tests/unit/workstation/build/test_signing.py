import pytest

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.release import signatures
from monok8s.release.rules.manifest import Manifest, SlotImage
from monok8s_pulumi.build import bundles
from monok8s_pulumi.workstation.keys import StackKeys
from unit.workstation.fakes import KEYS, NEW

IMAGE = SlotImage(file="image.zst", file_size=1, file_sha256="0" * 64, size=1, sha256="0" * 64)
MANIFEST = Manifest(id=NEW, board="lab", architecture="amd64", kernel=IMAGE, root=IMAGE)
SIGNED = documents.encode(MANIFEST)


def test_a_node_accepts_what_its_stack_signed():
    assert signatures.verified(SIGNED, bundles.sign(SIGNED, KEYS), KEYS.release.public) == MANIFEST


@pytest.mark.parametrize(
    ("received", "signer"),
    [(SIGNED.replace(b"amd64", b"arm64"), KEYS), (SIGNED, StackKeys.generate())],
    ids=["changed", "another-stack"],
)
def test_a_node_accepts_nothing_else(received, signer):
    with pytest.raises(Failure, match="not signed with this cluster's release key"):
        signatures.verified(received, bundles.sign(SIGNED, signer), KEYS.release.public)
