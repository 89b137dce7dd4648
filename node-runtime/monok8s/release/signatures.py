"""Verifies a manifest's signature with OpenSSH."""

import tempfile
from pathlib import Path

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s.model import names
from monok8s.release.rules.manifest import Manifest


def verified(manifest: bytes, signature: bytes, public_key: str) -> Manifest:
    with tempfile.TemporaryDirectory() as directory:
        signers, signed = Path(directory, "signers"), Path(directory, "signature")
        signers.write_text(f"release {public_key}\n")
        signed.write_bytes(signature)
        options = ("-f", signers, "-I", "release", "-n", names.SIGNATURE_NAMESPACE, "-s", signed)
        try:
            run("ssh-keygen", "-Y", "verify", *options, stdin=manifest)
        except CommandFailure:
            raise Failure(
                "the manifest is not signed with this cluster's release key, or was changed after signing; "
                "publish the release from the stack that flashed the node"
            ) from None
    return documents.decode(manifest, Manifest, "the manifest")
