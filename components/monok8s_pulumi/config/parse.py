"""From the keys that Pulumi hands over to a StackConfig."""

import json
from collections.abc import Collection, Mapping

import msgspec
from msgspec import inspect

from monok8s.base import documents
from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid
from monok8s_pulumi.config import addonkeys, joining, nodesettings
from monok8s_pulumi.config.checks.crosscheck import cross_check
from monok8s_pulumi.config.fields import fields_of
from monok8s_pulumi.config.mistakes import ConfigError, Mistake
from monok8s_pulumi.config.reader import StackReader
from monok8s_pulumi.config.rules import console
from monok8s_pulumi.config.schema import SECRET_KEYS, StackConfig

# Linux allows no more in the one environment variable that carries the configuration.
MAX_JSON = 128 * 1024


def parse_config(raw: Mapping[str, str], *, secret: Collection[str] | None = None) -> StackConfig:
    """Raises a ConfigError with every mistake.

    `raw` has the project's keys without their prefix, and objects as JSON text. `secret` names those that are marked
    secret; without it, markings are not checked.
    """
    given = {key: _decode(key, text, secret or ()) for key, text in raw.items() if key not in SECRET_KEYS}
    reader = StackReader()
    stack = reader.section(given, StackConfig)
    joins = joining.is_meant(stack, raw)
    mistakes = [
        *(Mistake(fault.path(), fault.cause, fault.fix) for fault in reader.faults),
        *cross_check(stack, joins=joins),
    ]
    if joins:
        mistakes += joining.check(stack, raw, secret, fields_of(StackConfig)["cluster"].default)
    mistakes += console.check(raw, secret)
    mistakes += nodesettings.check(stack, raw, secret)
    for key in SECRET_KEYS.keys() - joining.SECRET_KEYS - nodesettings.SECRET_KEYS.keys() - {console.KEY}:
        if secret is not None and key in raw and key not in secret:
            fix = f"run `pulumi config rm {key}`, then `monok8s keys import`"
            mistakes.append(Mistake(key, "is not marked secret, so the stack's file holds it in the clear", fix))
    if mistakes:
        raise ConfigError(mistakes)
    return msgspec.convert(addonkeys.with_images(stack), StackConfig)


def _decode(key: str, text: str, secret: Collection[str]) -> object:
    field = fields_of(StackConfig).get(key)
    if field is None:
        return None
    if key in secret:
        return Invalid(
            "is marked secret, or holds a secret, but its values go into the state and the logs in the clear",
            "set it without --secret",
        )
    if not isinstance(field.shape.kind, inspect.StructType | inspect.DictType) or not text.strip():
        return text
    if len(text) > MAX_JSON:
        return Invalid(f"is {len(text)} characters long as JSON", f"use at most {MAX_JSON}")
    try:
        return json.loads(text, object_pairs_hook=documents.without_repeats)
    except Failure as repeat:
        return Invalid(str(repeat), "remove one")
    except (ValueError, RecursionError):
        return Invalid("is not a map, but text", "write it as `key: value` pairs, or use `pulumi config set --path`")
