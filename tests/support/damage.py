"""The ways in which the tests damage a file. The lab's tests also run this module on a node."""

import random


def _garbled(content):
    """A quarter of it, from the first quarter on, as a bad block leaves it."""
    start, size = len(content) // 4, max(len(content) // 4, 1)
    return content[:start] + b"\0" + random.Random(1).randbytes(size) + content[start + size + 1 :]


DAMAGES = {
    "empty": lambda content: b"",
    "truncate": lambda content: content[: len(content) // 2],
    "garble": _garbled,
}
