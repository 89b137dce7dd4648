"""kubectl's connection flags, for a command that needs a namespace and an endpoint but never calls the API."""

import argparse
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.kube import kubeconfig
from monok8s.model import names
from monok8s.system.machine import own_config

_MAX_SIZE = 4 << 20
_UNUSED = (
    *("--user", "--token", "--username", "--password", "--as", "--as-group", "--as-uid", "--as-user-extra"),
    *("--certificate-authority", "--client-certificate", "--client-key", "--tls-server-name"),
    *("--request-timeout", "--cache-dir"),
)
_UNUSED_SWITCHES = ("--insecure-skip-tls-verify", "--disable-compression", "--match-server-version")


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


def of(arguments: argparse.Namespace) -> Connection:
    named = Path(arguments.kubeconfig) if arguments.kubeconfig else None
    merged = kubeconfig.Merged(kubeconfig.files(named, _MAX_SIZE, required=bool(named)), _MAX_SIZE)

    def entry(kind: str, name: str | None) -> kubeconfig.Object:
        return merged.entry(kind, name)[0] if name else {}

    context = entry("context", arguments.context or merged.current_context)
    server = arguments.server or entry("cluster", arguments.cluster or context.get("cluster")).get("server")
    return Connection(str(arguments.namespace or context.get("namespace") or names.NAMESPACE), str(server or ""))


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
