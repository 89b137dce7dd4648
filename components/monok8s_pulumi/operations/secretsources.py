"""Where the secrets of a stack, a device and a cluster are. A support bundle reads them only to leave them out."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from monok8s.config.rules.settings import SECRET_KEYS
from monok8s.kube.api import Api
from monok8s_pulumi.device import diagnostics
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.operations.redaction import Redactor
from monok8s_pulumi.operations.stack import Stack

# What Kubernetes itself puts beside the secret, and what logs are full of.
_PUBLIC = {
    "bootstrap.kubernetes.io/token": ("token-id", "expiration", "auth-extra-groups", "description"),
    "kubernetes.io/service-account-token": ("namespace",),
}
_PAGE = "100"


def _texts(value: Any) -> Iterator[bytes | str]:
    if isinstance(value, bytes | str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def of_keys(stack: Stack, redactor: Redactor) -> None:
    keys = stack.keys
    for seed in _texts(msgspec.to_builtins(keys, builtin_types=(bytes,))):
        if isinstance(seed, bytes):
            redactor.learn(seed)
            redactor.learn(base64.b64encode(seed))
    for pair in (keys.access, keys.release, keys.installer, *map(keys.host, stack.devices)):
        redactor.learn(pair.private)


def of_configuration(stack: Stack, redactor: Redactor) -> dict[str, Any]:
    """Returns the keys that are not secret."""
    entries = json.loads(stack.pulumi("config", "--json", "--show-secrets"))
    values = {key: entry.get("objectValue", entry.get("value")) for key, entry in entries.items()}
    for key in (key for key, entry in entries.items() if entry.get("secret")):
        # These two also hold names and addresses.
        if key.endswith((":keys", ":joinKubeconfig")):
            redactor.learn_from(entries[key].get("value", ""))
            continue
        value = values[key]
        with suppress(ValueError, TypeError):
            value = parsed if isinstance(parsed := json.loads(value), dict) else value
        for text in _texts(value):
            redactor.learn(text)
    return {key: "[secret]" if entries[key].get("secret") else value for key, value in values.items()}


def _of_settings(document: Any) -> Iterator[bytes | str]:
    for key, value in document.items() if isinstance(document, dict) else ():
        yield from _texts(value) if key in SECRET_KEYS else _of_settings(value)


def of_device(client: NodeClient, redactor: Redactor) -> None:
    for content in diagnostics.secret_files(client):
        redactor.learn_from(content)
        with suppress(ValueError):
            for secret in _of_settings(json.loads(content)):
                redactor.learn(secret)


def of_cluster(api: Api, redactor: Redactor) -> None:
    query = {"limit": _PAGE}
    while True:
        page = api.read("/api/v1/secrets", **query)
        for secret in page.get("items") or []:
            for key, value in (secret.get("data") or {}).items():
                if key not in _PUBLIC.get(secret.get("type", ""), ()):
                    redactor.learn(base64.b64decode(value or ""))
        if not (more := page["metadata"].get("continue")):
            return
        query["continue"] = more
