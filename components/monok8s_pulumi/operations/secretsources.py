"""Where the secrets of a stack, a device and a cluster are. A support bundle reads them only to leave them out."""

import base64
import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from monok8s.base import paths
from monok8s.config import nodespec, rendering
from monok8s.kube.api import Api
from monok8s_pulumi.device.ssh import Connection
from monok8s_pulumi.operations import storedsecrets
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


def _provider_secrets(document: Any) -> Iterator[bytes | str]:
    for key, value in document.items() if isinstance(document, dict) else ():
        yield from _texts(value) if key == "credentialProviderSecrets" else _provider_secrets(value)


def of_device(connection: Connection, redactor: Redactor) -> None:
    files = [paths.CLUSTER_ENV, paths.ENROLMENT, paths.SHADOW, rendering.PROVIDER_CONFIG]
    files += [nodespec.STORED, nodespec.RUNNING]
    folders = (paths.KUBERNETES, paths.KUBELET / "pki", paths.AUTHORIZED_KEYS.parent)
    names = "-name '*.key' -o -name '*.conf' -o -name '*.pem' -o -name host_key"
    each = r"""-exec sh -c 'for file; do cat "$file"; printf "\0"; done' sh {} +"""
    line = f"find {shlex.join(map(str, files))} {each}; find {shlex.join(map(str, folders))} \\( {names} \\) {each}"
    for content in connection.run("sh", "-c", f"({line}) 2>/dev/null; true").decode(errors="replace").split("\0"):
        redactor.learn_from(content)
        with suppress(ValueError):
            for secret in _provider_secrets(json.loads(content)):
                redactor.learn(secret)


def _of_secret(kind: str, data: dict[str, bytes], redactor: Redactor) -> None:
    for key in data.keys() - _PUBLIC.get(kind, ()):
        redactor.learn(data[key])


def of_etcd(connection: Connection, redactor: Redactor) -> None:
    """For when the API is away. A control plane's own member will do, even one with no quorum."""
    client = paths.PKI / "etcd/healthcheck-client"
    access = (f"--cacert={paths.PKI / 'etcd/ca.crt'}", f"--cert={client}.crt", f"--key={client}.key")
    request = ("get", "/registry/secrets/", "--prefix", "--consistency=s", "--write-out=json")
    answer = connection.run("etcdctl", *request, "--endpoints=https://127.0.0.1:2379", *access)
    for secret in storedsecrets.read(answer):
        _of_secret(secret.type, secret.data, redactor)


def of_cluster(api: Api, redactor: Redactor) -> None:
    query = {"limit": _PAGE}
    while True:
        page = api.read("/api/v1/secrets", **query)
        for secret in page.get("items") or []:
            data = {key: base64.b64decode(value or "") for key, value in (secret.get("data") or {}).items()}
            _of_secret(secret.get("type", ""), data, redactor)
        if not (more := page["metadata"].get("continue")):
            return
        query["continue"] = more
