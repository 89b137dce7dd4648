"""Reads a value from an object by one expression of kubectl's JSONPath."""

import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING

from monok8s.base.schema import Invalid
from monok8s.model.nodes import Object

if TYPE_CHECKING:
    import jsonpath

# kubectl writes a dot within a key as `\.`, and the standard puts such a key in brackets.
_KEY_WITH_DOTS = re.compile(r"\.((?:[\w/-]*\\\.)+[\w/-]*|[\w-]*/[\w/-]*)")


def _in_brackets(found: re.Match[str]) -> str:
    return "[" + json.dumps(found[1].replace("\\.", ".")) + "]"


@lru_cache(maxsize=64)
def _compiled(text: str) -> "jsonpath.JSONPath | jsonpath.CompoundJSONPath":
    # Only a cluster with such a check pays for the import.
    import jsonpath

    body = text.strip().removeprefix("{").removesuffix("}").strip().removeprefix("$")
    pieces = re.split(r"""("[^"]*"|'[^']*')""", body if body.startswith((".", "[")) else f".{body}")
    pieces[::2] = (_KEY_WITH_DOTS.sub(_in_brackets, piece) for piece in pieces[::2])
    try:
        if not body.strip(".") or re.search("[{}]", "".join(pieces[::2])):
            raise ValueError
        return jsonpath.compile("$" + "".join(pieces))
    except (jsonpath.JSONPathError, ValueError, RecursionError):
        raise Invalid("is not one JSONPath expression", 'write it in quotes, as in "{.status.phase}"') from None


def checked(text: str) -> str:
    _compiled(text)
    return text


def values(text: str, found: Object) -> list[str]:
    """Each match, as kubectl prints it."""
    matches = _compiled(text).findall(found)
    return [match if isinstance(match, str) else json.dumps(match, separators=(",", ":")) for match in matches]
