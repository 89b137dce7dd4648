"""Sets root's password, which only the serial console asks for."""

import re

from monok8s.base.errors import Failure

# SHA-256 and SHA-512 crypt, which the login of both flavors can check.
_SALT = r"(rounds=[1-9][0-9]{3,6}\$)?[./A-Za-z0-9]{1,16}"
HASH = rf"\$5\${_SALT}\$[./A-Za-z0-9]{{43}}|\$6\${_SALT}\$[./A-Za-z0-9]{{86}}"
NOT_A_HASH = "is not a SHA-512 or SHA-256 crypt hash"
HOW = "make one with `openssl passwd -6`, and keep the shell from expanding its $ signs"
# No password matches it. With `!`, sshd would refuse keys too.
_NONE = "*"


def with_password(shadow: str, crypt_hash: str) -> str:
    if crypt_hash and not re.fullmatch(HASH, crypt_hash):
        raise Failure(f"MKS_CONSOLE_PASSWORD_HASH {NOT_A_HASH}; {HOW}")
    return re.sub(r"(?m)^root:[^:\n]*", f"root:{crypt_hash or _NONE}", shadow, count=1)
