"""Reads a line of authorized_keys: options, then a public key, then a comment."""

import re
from typing import NamedTuple

# As in sshd, only a quote can be escaped, so a backslash before one never stands for itself.
_OPTION = r'([A-Za-z0-9-]+)(?:="((?:\\"|[^"])*+)")?'
_KIND = r"ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp[0-9]{3}|sk-[a-z0-9-]+@openssh\.com"
_LINE = re.compile(
    rf"(?:(?P<options>{_OPTION}(?:,{_OPTION})*+) +)??(?P<kind>{_KIND}) +(?P<blob>\S+) *(?P<comment>.*)",
)
# With one of these, the key's holder gets no root shell, or not for good.
_LIMITS = frozenset({"cert-authority", "command", "expiry-time"})


class AuthorizedKey(NamedTuple):
    option_text: str
    key: str
    comment: str

    @property
    def options(self) -> list[tuple[str, str | None]]:
        """Each name in lower case, with its value if it has one."""
        return [(found[1].lower(), found[2]) for found in re.finditer(_OPTION, self.option_text)]

    @property
    def may_read_backups(self) -> bool:
        """Whether the key gives a root shell. Only such a key may read backups, which hold the cluster's CAs."""
        return not any(name in _LIMITS for name, _ in self.options)

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def parse(line: str) -> AuthorizedKey | None:
    if not (found := _LINE.fullmatch(line.strip())):
        return None
    return AuthorizedKey(found["options"] or "", f"{found['kind']} {found['blob']}", found["comment"])
