"""The secret key `consolePasswordHash`. No message shows its value, which may be the password itself."""

import re
from collections.abc import Collection, Iterator, Mapping

from monok8s.model import console
from monok8s_pulumi.config.mistakes import Mistake

KEY = "consolePasswordHash"
SECRET_KEYS = {
    KEY: "Root's password at the [serial console](../how-to/log-in-to-a-node.md#at-the-serial-console), "
    "from `openssl passwd -6`."
}
_SET = f"run `openssl passwd -6 | pulumi config set --secret {KEY}`"


def clean(text: str) -> str:
    return text.strip("\ufeff \t\r\n'\"")


def check(raw: Mapping[str, str], secret: Collection[str] | None) -> Iterator[Mistake]:
    if not (given := clean(raw.get(KEY, ""))):
        return
    if not re.fullmatch(console.HASH, given):
        yield Mistake(KEY, console.NOT_A_HASH, _SET)
    elif secret is not None and KEY not in secret:
        yield Mistake(KEY, "is not marked secret, so the stack's file holds it in the clear", _SET)
