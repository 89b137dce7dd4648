"""Parses kubeconfigs as people save them, and as kubectl merges them. No message quotes a credential."""

import base64
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from monok8s.base import documents, schema
from monok8s.base.errors import Failure

Object = dict[str, Any]
_FLATTEN = "use the output of `kubectl config view --minify --flatten`"
_KINDS = ("cluster", "user", "context")
_FILES = ("certificate-authority", "client-certificate", "client-key")
_UNSUPPORTED = ("tls-server-name", "auth-provider", "as")


def endpoint_of(server: str) -> str:
    """The host:port of an API server's URL, or nothing."""
    try:
        url = urlsplit(server)
        host, port = url.hostname or "", url.port or 443
    except ValueError:
        return ""
    return host and (f"[{host}]:{port}" if ":" in host else f"{host}:{port}")


class Source(NamedTuple):
    data: bytes
    what: str
    # What its relative paths start from, if it is a file.
    directory: Path | None = None


class Kubeconfig(NamedTuple):
    """One context, which holds the content of every file that it named."""

    cluster: Object
    user: Object
    # Where the user's token came from. A long-running program reads it anew, since it is replaced.
    token_file: Path | None = None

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
        return endpoint_of(self.cluster["server"])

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


@contextmanager
def _parsing(what: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        # The cause could quote a key.
        raise Failure(f"{what} is not a kubeconfig; {_FLATTEN}") from None


def _path(text: str, key: str, source: Source) -> Path:
    if not source.directory and not Path(text).is_absolute():
        raise Failure(f"{source.what} gives {key} as a relative path; {_FLATTEN}")
    return (source.directory or Path()) / text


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
    if not re.fullmatch(r"(http://[-\w.]+:[0-9]{1,5}/?)?", str(flat.get("proxy-url", ""))):
        raise Failure(f"{source.what} has a proxy-url that monok8s cannot use; it takes only http://HOST:PORT")
    for key in _FILES:
        if (path := flat.pop(key, None)) and f"{key}-data" not in flat:
            flat[f"{key}-data"] = base64.b64encode(_content(path, key, source)).decode()
        try:
            base64.b64decode("".join(flat.get(f"{key}-data", "").split()), validate=True)
        except (ValueError, AttributeError):
            raise Failure(f"{source.what} has no base64 in {key}-data; {_FLATTEN}") from None
    for key in flat.keys() & {"insecure-skip-tls-verify", "disable-compression"}:
        flat[key] = schema.BOOLEANS.get(str(flat[key]).strip().lower(), False)
    if path := flat.pop("tokenFile", None):
        flat["token"] = documents.as_text(_content(path, "tokenFile", source))
    if "token" in flat:
        flat["token"] = str(flat["token"]).strip()
        if not (flat["token"].isascii() and flat["token"].isprintable()) or flat["token"] == "REDACTED":
            raise Failure(f"{source.what} has a token that is damaged or redacted; {_FLATTEN}")
    if (plugin := flat.get("exec")) and "/" in plugin["command"]:
        flat["exec"] = plugin | {"command": str(_path(plugin["command"], "exec.command", source))}
    return flat


class Merged:
    """The entries of several files. As for kubectl, the first file that has a name or a current context wins."""

    def __init__(self, sources: Sequence[Source], limit: int = documents.MAX_YAML) -> None:
        self.what = " or ".join(source.what for source in sources) or "the kubeconfig"
        self.current_context = ""
        self.entries: dict[str, dict[str, tuple[Object, Source]]] = {kind: {} for kind in _KINDS}
        for source in sources:
            document = documents.from_yaml(source.data, source.what, limit=limit) or {}
            with _parsing(source.what):
                self.current_context = self.current_context or str(document.get("current-context") or "")
                for kind, named in self.entries.items():
                    for entry in document.get(f"{kind}s") or []:
                        named.setdefault(str(entry.get("name") or ""), (dict(entry.get(kind) or {}), source))

    def entry(self, kind: str, name: object) -> tuple[Object, Source]:
        if found := self.entries[kind].get(str(name or "")):
            return found
        known = ", ".join(sorted(self.entries[kind]))
        fix = f"use one of {known}" if known else "give a kubeconfig that kubectl can use"
        raise Failure(f"{self.what} has no {kind} named {str(name or '')[:80]!r}; {fix}")


def read(sources: Sequence[Source], context: str = "") -> Kubeconfig:
    """That context, or else the current or only one."""
    merged = Merged(sources)
    context, contexts = context or merged.current_context, list(merged.entries["context"])
    if not contexts:
        raise Failure(f"{merged.what} has no context; give a kubeconfig that kubectl can use")
    if not context and len(contexts) > 1:
        raise Failure(f"{merged.what} has no current context; choose one with `kubectl config use-context`")
    chosen, _ = merged.entry("context", context or contexts[0])
    with _parsing(merged.what):
        # A context for `kubectl proxy` has no user.
        user, source = merged.entry("user", chosen["user"]) if chosen.get("user") else ({}, sources[0])
        token_file = _path(user["tokenFile"], "tokenFile", source) if user.get("tokenFile") else None
        cluster = _flattened(*merged.entry("cluster", chosen.get("cluster")))
        found = Kubeconfig(cluster, _flattened(user, source), token_file)
        if "://" not in found.cluster["server"]:
            found.cluster["server"] = f"https://{found.cluster['server']}"
        if not found.endpoint:
            raise Failure(f"{merged.what} has a server that is no URL; write it as in https://10.0.0.10:6443")
    return found


def parse(text: str, what: str = "the kubeconfig") -> Kubeconfig:
    return read([Source(text.encode(errors="replace"), what)])


def only_cluster(text: str) -> Kubeconfig:
    """Parses the kubeconfig of kube-public/cluster-info, which has a cluster and no context."""
    merged = Merged([Source(text.encode(errors="replace"), "the kubeconfig")])
    return Kubeconfig(merged.entry("cluster", next(iter(merged.entries["cluster"]), ""))[0], {})


def files(given: Path | None, limit: int = documents.MAX_YAML, *, required: bool = True) -> list[Source]:
    """That file, or else those that kubectl would read."""
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    paths = [path.expanduser() for path in ([given] if given else listed or [Path("~/.kube/config")])]
    sources = []
    for path in paths:
        if path.exists() and not path.is_dir():
            with path.open("rb") as stream:
                sources.append(Source(stream.read(limit + 1), str(path), path.absolute().parent))
    if required and not sources:
        raise Failure(f"there is no kubeconfig at {' or '.join(map(str, paths))}; name one with --kubeconfig")
    return sources


def find(given: Path | None, context: str = "") -> Kubeconfig:
    return read(files(given), context)
