"""kubectl's connection flags, for a command that needs a namespace and an endpoint but never calls the API."""

import argparse
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
import yaml

from monok8s.base import documents, paths
from monok8s.base.documents import Record
from monok8s.base.errors import Failure
from monok8s.model import names
from monok8s.system.machine import own_config

_MAX_SIZE = 4 << 20
_UNUSED = (
    *("--user", "--token", "--username", "--password", "--as", "--as-group", "--as-uid", "--as-user-extra"),
    *("--certificate-authority", "--client-certificate", "--client-key", "--tls-server-name"),
    *("--request-timeout", "--cache-dir"),
)
_UNUSED_SWITCHES = ("--insecure-skip-tls-verify", "--disable-compression", "--match-server-version")


class _Context(Record, frozen=True, kw_only=True):
    cluster: str | None = None
    namespace: str | None = None


class _Cluster(Record, frozen=True, kw_only=True):
    server: str | None = None


class _Entry(Record, frozen=True, kw_only=True):
    name: str
    context: _Context = _Context()
    cluster: _Cluster = _Cluster()


class _Kubeconfig(Record, frozen=True, kw_only=True, rename="kebab"):
    current_context: str | None = None
    contexts: list[_Entry] | None = None
    clusters: list[_Entry] | None = None


class Connection(NamedTuple):
    namespace: str
    # Empty if nothing names one.
    server: str


def flags(parser: argparse.ArgumentParser) -> None:
    text = "Its other connection flags are taken too, and change nothing: the cluster is never called."
    group = parser.add_argument_group("as in kubectl", text)
    group.add_argument("-n", "--namespace", help=f"default: the context's, else {names.NAMESPACE}")
    group.add_argument("-s", "--server", help="the API's URL as nodes reach it; default: the context's")
    group.add_argument("--kubeconfig", help="default: $KUBECONFIG, else ~/.kube/config")
    group.add_argument("--context", help="default: the current one")
    group.add_argument("--cluster", help="default: the context's")
    group.add_argument(*_UNUSED, dest="unused", help=argparse.SUPPRESS)
    # Spelt out, since argparse would let an optional value swallow the next word.
    switches = [f"{switch}{value}" for switch in _UNUSED_SWITCHES for value in ("", "=true", "=false")]
    group.add_argument(*switches, dest="unused", action="store_true", help=argparse.SUPPRESS)


def _read(path: Path) -> _Kubeconfig:
    with path.open("rb") as stream:
        data = stream.read(_MAX_SIZE + 1)
    if len(data) > _MAX_SIZE:
        raise Failure(
            f"{path} is larger than {_MAX_SIZE >> 20} MiB, so it is no kubeconfig; name another with --kubeconfig"
        )
    return msgspec.convert(yaml.safe_load(documents.as_text(data)) or {}, _Kubeconfig)


def _kubeconfigs(named: str | None) -> list[_Kubeconfig]:
    listed = os.environ.get("KUBECONFIG", "").split(os.pathsep)
    if named and not Path(named).exists():
        raise Failure(f"there is no kubeconfig {named}; correct --kubeconfig")
    files = [Path(file) for file in ([named] if named else listed) if file] or [Path("~/.kube/config").expanduser()]
    found = []
    for file in filter(Path.exists, files):
        try:
            found.append(_read(file))
        except (yaml.YAMLError, ValueError, RecursionError, msgspec.ValidationError):
            # The cause could quote a key.
            raise Failure(f"{file} is not a kubeconfig; correct it, or name another with --kubeconfig") from None
    return found


def _entry(entries: list[_Entry], name: str | None, what: str) -> _Entry:
    """Of several files, the first that has the name counts."""
    if not name:
        return _Entry(name="")
    if found := next((entry for entry in entries if entry.name == name), None):
        return found
    known = ", ".join(sorted({entry.name for entry in entries}))
    fix = f"give --{what} one of {known}" if known else "name one that has it with --kubeconfig"
    raise Failure(f"the kubeconfig has no {what} {name!r}; {fix}")


def of(arguments: argparse.Namespace) -> Connection:
    configs = _kubeconfigs(arguments.kubeconfig)
    current = arguments.context or next((config.current_context for config in configs if config.current_context), None)
    context = _entry([entry for config in configs for entry in config.contexts or []], current, "context").context
    clusters = [entry for config in configs for entry in config.clusters or []]
    server = arguments.server or _entry(clusters, arguments.cluster or context.cluster, "cluster").cluster.server
    return Connection(arguments.namespace or context.namespace or names.NAMESPACE, server or "")


def endpoint(server: str) -> tuple[str, str] | None:
    """The host and port at which a pod reaches the API. On a node, its own configuration stands in for a kubeconfig."""
    if not server and os.access(paths.CLUSTER_ENV, os.R_OK):
        server = own_config().endpoint
    if not server:
        return None
    try:
        url = urlsplit(server if "://" in server else f"https://{server}")
        host, port = url.hostname, url.port or 443
        direct = url.scheme == "https" and not url.path.strip("/")
    except ValueError:
        host, direct = None, False
    if not host or not direct or not re.fullmatch(r"[-\w.:]+", host, re.ASCII):
        raise Failure(
            "pods cannot use the server's URL; give the API's own address, as in --server https://10.0.0.10:6443"
        )
    return host, str(port)
