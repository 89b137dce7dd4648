"""Kubeconfigs as people save them, reduced to one context that refers to no file. No message quotes one."""

import base64
import json
import os
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

from monok8s.base import documents, schema
from monok8s.base.errors import Failure
from monok8s.cluster.rules import tokens
from monok8s.kube.api import Api, ApiFailure

Object = dict[str, Any]
FLATTEN = "`kubectl config view --minify --flatten`"
_KINDS = ("cluster", "user", "context")
_FILES = ("certificate-authority", "client-certificate", "client-key")
_UNSUPPORTED = ("proxy-url", "tls-server-name", "auth-provider", "as")


class Source(NamedTuple):
    data: bytes
    what: str
    # What its relative paths start from, if it is a file.
    folder: Path | None = None


class Kubeconfig(NamedTuple):
    cluster: Object
    user: Object

    def __repr__(self) -> str:
        return f"the kubeconfig of {self.endpoint}"

    @property
    def text(self) -> str:
        context = {"cluster": "joined", "user": "joined"}
        parts = zip(_KINDS, (self.cluster, self.user, context), strict=True)
        lists = {f"{kind}s": [{"name": "joined", kind: part}] for kind, part in parts}
        return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "joined"} | lists, sort_keys=True)

    @property
    def endpoint(self) -> str:
        return tokens.endpoint_of(self.cluster["server"])

    @property
    def is_local(self) -> bool:
        """As through a tunnel, which no node can use."""
        host = self.endpoint.rpartition(":")[0].strip("[]")
        try:
            return ip_address(host).is_loopback or ip_address(host).is_unspecified
        except ValueError:
            return host == "localhost"

    @property
    def authority(self) -> str:
        return base64.b64decode(self.cluster.get("certificate-authority-data", "")).decode(errors="replace")


def _path(text: str, key: str, source: Source) -> Path:
    if not source.folder and not Path(text).is_absolute():
        raise Failure(f"{source.what} gives {key} as a relative path; use the output of {FLATTEN}")
    return (source.folder or Path()) / text


def _content(text: object, key: str, source: Source) -> bytes:
    path = _path(str(text), key, source)
    try:
        with path.open("rb") as stream:
            return stream.read(documents.MAX_YAML)
    except OSError as error:
        raise Failure(f"{source.what} gives {path} as {key}: {error.strerror}; correct the path") from None


def _flattened(entry: Object, source: Source) -> Object:
    flat = {key: value for key, value in entry.items() if value not in (None, "") and key != "extensions"}
    if key := next((key for key in _UNSUPPORTED if key in flat), None):
        raise Failure(f"{source.what} uses {key}, which monok8s cannot; use a context without it")
    for key in _FILES:
        if (path := flat.pop(key, None)) and f"{key}-data" not in flat:
            flat[f"{key}-data"] = base64.b64encode(_content(path, key, source)).decode()
        try:
            base64.b64decode("".join(flat.get(f"{key}-data", "").split()), validate=True)
        except (ValueError, AttributeError):
            raise Failure(f"{source.what} has no base64 in {key}-data; use the output of {FLATTEN}") from None
    for key in flat.keys() & {"insecure-skip-tls-verify", "disable-compression"}:
        flat[key] = schema.BOOLEANS.get(str(flat[key]).strip().lower(), False)
    if path := flat.pop("tokenFile", None):
        flat["token"] = documents.as_text(_content(path, "tokenFile", source))
    if "token" in flat:
        flat["token"] = str(flat["token"]).strip()
        if not (flat["token"].isascii() and flat["token"].isprintable()) or flat["token"] == "REDACTED":
            raise Failure(f"{source.what} has a token that is damaged or redacted; use the output of {FLATTEN}")
    if (plugin := flat.get("exec")) and "/" in plugin["command"]:
        flat["exec"] = plugin | {"command": str(_path(plugin["command"], "exec.command", source))}
    return flat


def _choose(sources: Sequence[Source], context: str, what: str) -> Kubeconfig:
    entries: dict[tuple[str, str], tuple[Object, Source]] = {}
    # As for kubectl, the first file that has a name or a current context wins.
    for source in sources:
        document = documents.from_yaml(source.data, source.what) or {}
        context = context or str(document.get("current-context") or "")
        for kind in _KINDS:
            for entry in document.get(f"{kind}s") or []:
                entries.setdefault((kind, str(entry["name"])), (dict(entry.get(kind) or {}), source))
    contexts = [name for kind, name in entries if kind == "context"]
    if not contexts:
        raise Failure(f"{what} has no context; give a kubeconfig that kubectl can use")
    if not context and len(contexts) > 1:
        raise Failure(f"{what} has no current context; choose one with `kubectl config use-context`")

    def named(kind: str, name: object) -> tuple[Object, Source]:
        if (kind, str(name)) not in entries:
            raise Failure(f"{what} has no {kind} named {str(name or '')[:80]!r}; see `kubectl config get-contexts`")
        return entries[kind, str(name)]

    chosen, _ = named("context", context or contexts[0])
    # A context for `kubectl proxy` has no user.
    user = _flattened(*named("user", chosen["user"])) if chosen.get("user") else {}
    found = Kubeconfig(_flattened(*named("cluster", chosen.get("cluster"))), user)
    if "://" not in found.cluster["server"]:
        found.cluster["server"] = f"https://{found.cluster['server']}"
    if not found.endpoint:
        raise Failure(f"{what} has a server that is no URL; write it as in https://10.0.0.10:6443")
    return found


def read(sources: Sequence[Source], context: str = "") -> Kubeconfig:
    what = " or ".join(source.what for source in sources)
    try:
        return _choose(sources, context, what)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Failure(f"{what} is not a kubeconfig; use the output of {FLATTEN}") from None


def find(given: Path | None, context: str = "") -> Kubeconfig:
    """That file, or else those that kubectl would read."""
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    paths = [path.expanduser() for path in ([given] if given else listed or [Path("~/.kube/config")])]
    sources = []
    for path in paths:
        if path.exists() and not path.is_dir():
            with path.open("rb") as stream:
                sources.append(Source(stream.read(documents.MAX_YAML + 1), str(path), path.absolute().parent))
    if not sources:
        raise Failure(f"there is no kubeconfig at {' or '.join(map(str, paths))}; name one with --kubeconfig")
    return read(sources, context)


def connect(text: str) -> Api:
    """With a fresh credential, if that comes from a plugin."""
    return Api.of_kubeconfig(read([Source(text.encode(), "the kubeconfig")]).text if '"exec"' in text else text)


def of_join(failure: ApiFailure) -> Failure:
    fix = "give it a cluster administrator's credential" if failure.code else "check its server from this machine"
    return Failure(f"with joinKubeconfig, {failure}; {fix}")
