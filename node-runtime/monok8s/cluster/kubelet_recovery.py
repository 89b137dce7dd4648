"""Recovers a worker whose kubelet certificate has expired, so that the kubelet cannot request a new one.

A control plane signs the same key again for a day, if that is the key which the Node last named as its own. The answer
is of no use to anyone who lacks the key, so the request needs no other proof.
"""

import json
import logging
import re
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from monok8s.base import files, http, paths
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s.cluster import certificates
from monok8s.kube import kubectl
from monok8s.model import names
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
DAYS = 1
_PATH = "/kubelet-certificate"
_MAX_SIZE = 8192
_SUBJECT = re.compile(r"subject=CN=system:node:([a-z0-9][-a-z0-9.]*),O=system:nodes\n")


class ControlPlanes(Document, frozen=True, kw_only=True):
    addresses: tuple[str, ...] = ()


def prepare(machine: Machine) -> None:
    """Records the kubelet's key and the control planes' addresses, while the kubelet can still log in."""
    digest = certificates.key_digest(certificates.pem_in(paths.KUBELET_CLIENT))
    kubectl.as_node("annotate", "node", machine.config.name, "--overwrite", f"{names.KUBELET_KEY_ANNOTATION}={digest}")
    # A load balancer forwards the API's port alone.
    listed = json.loads(kubectl.as_node("get", "--raw", "/api/v1/namespaces/default/endpoints/kubernetes"))
    live = {entry["ip"] for subset in listed.get("subsets", []) for entry in subset.get("addresses", [])}
    known = (files.load(paths.CONTROL_PLANES, ControlPlanes) or ControlPlanes()).addresses
    # One that is only rebooting is kept.
    if not live <= set(known):
        files.save(paths.CONTROL_PLANES, ControlPlanes(addresses=tuple(sorted(live))))


def _require_ours(pem: bytes, *options: str) -> None:
    only_our_ca = ("-no-CApath", "-no-CAstore", "-CAfile", certificates.file_of("ca"))
    run("openssl", "verify", *only_our_ca, "-purpose", "sslclient", *options, stdin=pem)


def answer(request: bytes) -> bytes:
    """On a control plane: signs an expired certificate again, if its key is the one on the Node."""
    try:
        pem = run("openssl", "x509", stdin=request).encode()
        _require_ours(pem, "-no_check_time")
        subject = _SUBJECT.fullmatch(run("openssl", "x509", "-noout", "-subject", "-nameopt", "RFC2253", stdin=pem))
    except CommandFailure:
        subject = None
    if not subject:
        raise Failure("that is not a kubelet's certificate of this cluster")
    try:
        node = json.loads(kubectl.as_admin("get", "node", subject[1], "--ignore-not-found", "--output=json") or "{}")
    except Failure:
        raise Failure("its API server is not up") from None
    named = node.get("metadata", {}).get("annotations", {}).get(names.KUBELET_KEY_ANNOTATION)
    if named != certificates.key_digest(pem):
        raise Failure(f"the cluster has no Node {subject[1]} with that key; raise the device's `generation`")
    log.info("signing the kubelet's key of %s again", subject[1])
    return certificates.signed_again(pem, "ca", DAYS)


class _Handler(BaseHTTPRequestHandler):
    timeout = 5

    def do_POST(self) -> None:
        size = self.headers.get("Content-Length", "")
        try:
            if self.path != _PATH or not re.fullmatch("[0-9]{1,5}", size) or int(size) > _MAX_SIZE:
                raise Failure(f"post one certificate to {_PATH}")
            status, body = HTTPStatus.OK, answer(self.rfile.read(int(size)))
        except Failure as failure:
            status, body = HTTPStatus.FORBIDDEN, str(failure).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        """Logs nothing, since anyone on the network could fill the log."""


def server(port: int = names.KUBELET_RECOVERY_PORT, address: str = "") -> HTTPServer:
    """The HTTP server. It handles one request at a time, which limits what requests can cost."""
    return HTTPServer((address, port), _Handler)


def ask(host: str, pem: bytes, port: int = names.KUBELET_RECOVERY_PORT) -> bytes:
    try:
        status, _, body = http.ask(host, port, _PATH, timeout=15, post=pem, limit=_MAX_SIZE)
    except http.FAULTS:
        raise Failure(f"{host} does not answer on port {port}") from None
    if status != HTTPStatus.OK:
        raise Failure(f"{host} says: {''.join(filter(str.isprintable, body[:200].decode(errors='replace')))}")
    with suppress(CommandFailure):
        signed = run("openssl", "x509", stdin=body).encode()
        _require_ours(signed)
        if certificates.key_digest(signed) == certificates.key_digest(pem):
            return signed
    raise Failure(f"{host} has sent no valid certificate for this key; compare its clock with this node's")


def from_cluster(machine: Machine, pem: bytes) -> bytes:
    """Asks each known control plane in turn to sign the certificate again."""
    known = (files.load(paths.CONTROL_PLANES, ControlPlanes) or ControlPlanes()).addresses
    faults = []
    for host in dict.fromkeys((*known, machine.config.endpoint.rpartition(":")[0])):
        try:
            return ask(host, pem)
        except Failure as failure:
            faults.append(str(failure))
    raise Failure(f"the kubelet's certificate has expired, and no control plane renews it ({'; '.join(faults)})")
