"""Checks a join's endpoint, token and CA hash. kubeadm would retry for five minutes, whichever of them is wrong."""

import json
import logging
import re
import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, NamedTuple

from monok8s.base import http
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.retry import attempts
from monok8s.cluster.rules import tokens
from monok8s.cluster.rules.join import ClusterFacts
from monok8s.cluster.rules.tokens import ClusterInfo, Token
from monok8s.model import names

log = logging.getLogger(__name__)
_REQUEST_TIME = 5
_REACH_TIME = 12
_SIGNATURE_TIME = 20
_PAUSE = 1.0
_MAX_ANSWER = 2 << 20
# A new certificate is valid from five minutes before it was made.
_CLOCK_TOLERANCE = 300
# OpenSSL's codes.
_OUT_OF_DATE, _OTHER_NAME = (9, 10), (62, 64)
_KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
_ENDPOINT_KEY = "`join.endpoint` or MKS_API_SERVER_ENDPOINT"
_NEW_TOKEN = "make a new one with `monok8s join-token`, and give it as `joinToken` or MKS_BOOTSTRAP_TOKEN"


class _Answer(NamedTuple):
    status: int
    # Empty unless it is a JSON object.
    body: dict[str, Any]
    # Seconds by which this node's clock is ahead of the server's.
    clock_ahead: float


class _Server(NamedTuple):
    endpoint: str
    authority: str | None = None
    token: Token | None = None

    def _request(self, path: str) -> _Answer:
        headers = {"Authorization": f"Bearer {self.token.text}"} if self.token and self.authority else {}
        tls = http.trusting(self.authority) if self.authority else http.unverified()
        response = http.ask(
            self.endpoint, None, path, timeout=_REQUEST_TIME, tls=tls, headers=headers, limit=_MAX_ANSWER
        )
        if response.status >= HTTPStatus.INTERNAL_SERVER_ERROR or response.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise ConnectionError(f"it answers {response.status}")
        body, ahead = None, 0.0
        with suppress(ValueError, RecursionError):
            body = json.loads(response.body)
        with suppress(ValueError):
            ahead = time.time() - parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
        return _Answer(response.status, body if isinstance(body, dict) else {}, ahead)

    def get(self, path: str) -> _Answer:
        for _ in attempts(_REACH_TIME, interval=_PAUSE):
            try:
                return self._request(path)
            except ssl.SSLCertVerificationError:
                raise
            except http.FAULTS as error:
                cause = getattr(error, "strerror", None) or str(error)[:100].strip() or type(error).__name__
        raise Unreachable(
            f"the API server at {self.endpoint} is unreachable from this node ({cause}); correct "
            f"{_ENDPOINT_KEY}, or the node's gateway, name servers or firewall"
        )


def _cluster_info(endpoint: str, answer: _Answer) -> ClusterInfo:
    if answer.body.get("kind") not in ("ConfigMap", "Status"):
        raise Failure(f"what answers at {endpoint} is not a Kubernetes API server; correct {_ENDPOINT_KEY}")
    if answer.status != HTTPStatus.OK:
        raise Failure(
            f"{endpoint} hides kube-public/cluster-info from anonymous clients ({answer.status}); allow "
            "anonymous requests for it, and run `kubeadm init phase bootstrap-token` on a control plane"
        )
    return ClusterInfo.of(answer.body)


def _clock_difference(ahead: float) -> str:
    way = "ahead of" if ahead > 0 else "behind"
    return f"this node's clock is {abs(ahead) / 3600:.1f} hours {way} the cluster's"


def _certificate_failure(endpoint: str, error: ssl.SSLCertVerificationError, clock_ahead: float) -> Failure:
    if error.verify_code in _OUT_OF_DATE and abs(clock_ahead) > _CLOCK_TOLERANCE:
        return Failure(
            f"{_clock_difference(clock_ahead)}, so it takes the cluster's certificate for invalid; "
            "give it a time server with `cluster.ntp` or MKS_NTP_SERVERS, or set its clock with `date`"
        )
    if error.verify_code in _OUT_OF_DATE:
        return Failure(f"the certificate of {endpoint} is out of date; run `kubeadm certs renew` on the control plane")
    if error.verify_code in _OTHER_NAME:
        return Failure(
            f"the API server's certificate is not for {endpoint}; give {_ENDPOINT_KEY} a name or address that it lists"
        )
    return Failure(
        f"{endpoint} shows the right CA, but its own certificate is not from that CA ({error.verify_message}); "
        f"give {_ENDPOINT_KEY} the API server itself, and no proxy that ends TLS"
    )


def _await_signature(server: _Server, token: Token) -> None:
    for _ in attempts(_SIGNATURE_TIME, interval=_PAUSE):
        if (info := _cluster_info(server.endpoint, server.get(tokens.CLUSTER_INFO))).signature(token):
            break
    else:
        raise Failure(
            f"the join token {token.id} has expired, or the cluster at {server.endpoint} does not know it; "
            f"{_NEW_TOKEN}. If it is new, check that the controller-manager runs `bootstrapsigner`"
        )
    if not info.is_signed_with(token):
        raise Failure(
            f"the cluster's join token {token.id} has another secret after its dot; copy it again, or {_NEW_TOKEN}"
        )


def _read_cluster(server: _Server, token: Token, node: str) -> ClusterFacts:
    settings = server.get(_KUBEADM_CONFIG)
    # The signature outlasts the token until the controller-manager has cleaned up.
    if settings.status == HTTPStatus.UNAUTHORIZED:
        raise Failure(f"the join token {token.id} has expired, or is not for authentication; {_NEW_TOKEN}")
    if settings.status != HTTPStatus.OK:
        raise Failure(
            f"the join token {token.id} cannot read kube-system/kubeadm-config ({settings.status}), as kubeadm must; "
            f"if kubeadm made the cluster, the token lacks its group: {_NEW_TOKEN}"
        )
    existing_node = server.get(f"/api/v1/nodes/{node}") if node else None
    return ClusterFacts.of(
        settings.body,
        version=str(server.get("/version").body.get("gitVersion", "")),
        has_monok8s=server.get(f"/apis/{names.API_VERSION}").status == HTTPStatus.OK,
        existing_node=existing_node.body if existing_node and existing_node.status == HTTPStatus.OK else None,
    )


def check(endpoint: str, token: str, ca_cert_hash: str, node: str = "") -> ClusterFacts:
    """Validates the values and reads the cluster's facts.

    The token is sent only to a server with the pinned CA that has proved it knows the token.
    """
    parsed = Token.parse(token)
    if not re.fullmatch(r"[-\w.]+:[0-9]{1,5}", endpoint) or not 0 < int(endpoint.rpartition(":")[2]) < 1 << 16:
        raise Failure(f"the cluster's endpoint is not host:port; correct {_ENDPOINT_KEY}")
    try:
        first = _Server(endpoint).get(tokens.CLUSTER_INFO)
    except UnicodeError:
        raise Failure(f"{endpoint} is not a host's name and port; correct {_ENDPOINT_KEY}") from None
    offered = _cluster_info(endpoint, first).authorities
    if not (authority := offered.get(ca_cert_hash.lower())):
        raise Failure(
            f"the CA hash is wrong, or {endpoint} is another cluster: its CA has {next(iter(offered))}, not "
            f"{ca_cert_hash or 'an empty hash'}; take `join.caCertHash` or MKS_DISCOVERY_TOKEN_CA_CERT_HASH from "
            "`monok8s join-token`"
        )
    try:
        _await_signature(_Server(endpoint, authority), parsed)
        cluster = _read_cluster(_Server(endpoint, authority, parsed), parsed, node)
    except ssl.SSLCertVerificationError as error:
        raise _certificate_failure(endpoint, error, first.clock_ahead) from None
    if abs(first.clock_ahead) > _CLOCK_TOLERANCE:
        log.warning("%s; check `cluster.ntp` or MKS_NTP_SERVERS", _clock_difference(first.clock_ahead))
    return cluster
