"""When a TPM gives out the key of the data partition."""

import hashlib
import struct
from pathlib import Path

from monok8s.base.errors import Failure

DEVICE = Path("/dev/tpmrm0")
_GUARD = 15
# Register 7 holds the state of Secure Boot, which is the same for every release.
POLICY = f"7:sha256+{_GUARD}:sha256={'0' * 64}"
_WITH_SESSIONS, _PCR_EXTEND, _PASSWORD, _SHA256 = 0x8002, 0x182, 0x40000009, 0x000B


def lock() -> None:
    """Makes the TPM refuse until the next reset.

    Whatever the stack has signed does this before it trusts anything on the disk. Otherwise someone who put an SSH key
    or another data partition there could log in and ask the TPM.
    """
    if not DEVICE.exists():
        return
    empty_password = struct.pack(">IHBH", _PASSWORD, 0, 0, 0)
    body = struct.pack(">III", _PCR_EXTEND, _GUARD, len(empty_password)) + empty_password
    body += struct.pack(">IH", 1, _SHA256) + hashlib.sha256(b"monok8s").digest()
    with DEVICE.open("r+b", buffering=0) as device:
        device.write(struct.pack(">HI", _WITH_SESSIONS, 6 + len(body)) + body)
        if code := int.from_bytes(device.read(4096)[6:10]):
            raise Failure(f"the TPM answers with the code {code:#x}")
