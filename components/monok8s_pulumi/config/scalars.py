"""Reads text, numbers and booleans in the spellings that YAML and `pulumi config set` give them."""

import re

from msgspec import inspect

from monok8s_pulumi.config.fields import Shape
from monok8s_pulumi.config.mistakes import Invalid, quoted
from monok8s_pulumi.config.rules import values

MAX_TEXT = 320  # Room for the longest label key.
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def read_scalar(value: object, shape: Shape) -> object:
    match shape.kind:
        case inspect.BoolType():
            return _boolean(value)
        case inspect.IntType(ge=int(least), le=int(most)):
            return _whole_number(value, least, most)
        case inspect.LiteralType(values=choices):
            return values.one_of(_text(value, MAX_TEXT), [str(choice) for choice in choices])
        case _:
            text = _text(value, getattr(shape.kind, "max_length", None) or MAX_TEXT)
            return shape.rule(text) if shape.rule else text


def described(value: object) -> str:
    """Says what a value is without showing what a list or map holds."""
    match value:
        case dict():
            return "a map"
        case list():
            return "a list"
        case str():
            return "text"
        case bool():
            return "a boolean"
        case None:
            return "empty"
        case _:
            return "a number"


def _text(value: object, max_length: int) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            raise Invalid(f"YAML read this as the number {value}, which may not be what you wrote", "put it in quotes")
        case dict():
            raise Invalid("is a map, not text", "give one value, in quotes if it holds a colon")
        case list():
            raise Invalid("is a list, not text", "give one value")
    text = str(value).strip()
    if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key-File"):
        raise Invalid("is a private key", "take it out of this file; authorizedKeys takes the line of a .pub file")
    if len(text) > max_length:
        raise Invalid(f"is {len(text)} characters long", f"use at most {max_length}")
    if not text.isprintable():
        character = next(c for c in text if not c.isprintable())
        raise Invalid(
            f"holds a line break or invisible character ({quoted(character)})", "write plain text on one line"
        )
    return text


def _boolean(value: object) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | int) else ""
    if word not in _BOOLEANS:
        raise Invalid(f"is {described(value)}, not a boolean", "write true or false")
    return _BOOLEANS[word]


def _whole_number(value: object, least: int, most: int) -> int:
    fix = f"use a whole number from {least} to {most}"
    match = (
        re.fullmatch(r"([+-]?[0-9]{1,20})(\.0)?", str(value).strip()) if not isinstance(value, dict | list) else None
    )
    if not match:
        raise Invalid("is not a whole number", fix)
    if not least <= int(match[1]) <= most:
        raise Invalid(f"{match[1]} is out of range", fix)
    return int(match[1])
