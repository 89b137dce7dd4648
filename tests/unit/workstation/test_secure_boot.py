"""The signatures, as Debian's sbverify judges them. tests/e2e/boot/test_uefi_chain.py asks real firmware."""

import ssl
import struct
import subprocess

import pytest
from msgspec.structs import replace

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.boot.uefi import rules
from monok8s.release.rules.manifest import KERNEL, SecureBoot
from monok8s_pulumi.operations import keys
from monok8s_pulumi.workstation import secureboot
from monok8s_pulumi.workstation.keys import StackKeys, parse
from support.bundles import make_bundle, tool

OURS, THEIRS = map(secureboot.generate, ("ours", "theirs"))


def program(code=b"code"):
    """A PE file with one section."""
    head = bytearray(512)
    head[:2], head[0x3C] = b"MZ", 64
    struct.pack_into("<4sHH12xHHH", head, 64, b"PE", 0x8664, 1, 240, 0x22, 0x20B)
    struct.pack_into("<II16xII44xI", head, 88 + 32, 4096, 512, 8192, 512, 16)
    struct.pack_into("<8sIIII", head, 328, b".text", 512, 4096, 512, 512)
    return bytes(head) + code.ljust(512)


@pytest.mark.parametrize(
    ("key", "code", "holds"), [(OURS, b"code", True), (THEIRS, b"code", False), (OURS, b"x", False)]
)
def test_a_signature_holds_for_its_own_key_and_program_alone(tmp_path, key, code, holds):
    signature = secureboot.signature(key, rules.digest(program()))
    (tmp_path / "program").write_bytes(rules.with_signature(program(code), signature))
    (tmp_path / "trusted").write_text(ssl.DER_cert_to_PEM_cert(OURS.certificate))
    result = subprocess.run([tool("sbverify"), "--cert=trusted", "program"], cwd=tmp_path, check=False)
    assert (result.returncode == 0) == holds


def test_a_manifest_from_the_shared_cache_keeps_no_signature_of_another_stack():
    built = replace(make_bundle().manifest, secure_boot=SecureBoot(digests={KERNEL: bytes(32)}))
    cached = secureboot.signed(built, THEIRS)
    assert cached.kernel_signature and secureboot.signed(cached, None) == built
    assert secureboot.signed(cached, OURS) == secureboot.signed(built, OURS) != cached


def test_the_key_is_made_once_and_outlasts_a_rotation_and_an_export(tmp_path):
    held = keys.with_secure_boot(StackKeys.generate(), tmp_path / "own.cer")
    assert (tmp_path / "own.cer").read_bytes() == held.secure_boot.certificate
    later = parse(documents.encode(held.rotated()), "the export")
    assert keys.with_secure_boot(later, tmp_path / "own.cer").secure_boot == held.secure_boot
    with pytest.raises(Failure, match="holds something else"):
        keys.with_secure_boot(StackKeys.generate(), tmp_path / "own.cer")
