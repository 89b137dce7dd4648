"""What a node makes of an endpoint, a token and a CA hash."""

import http.server
import json
import socket
import ssl
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from integration.api import manifests, tokens, waiting
from monok8s.base.errors import Failure
from monok8s.cluster import tokens as invitation
from monok8s.cluster.rules.tokens import authorities
from monok8s.kube.api import Api
from monok8s_pulumi.kube import tokens as invitations

UNKNOWN = "zzzzzz.0123456789abcdef"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    for name, seconds in {"_REACH_TIME": 0.1, "_SIGNATURE_TIME": 0.1, "_PAUSE": 0.05}.items():
        monkeypatch.setattr(invitation, name, seconds)


@pytest.fixture
def api(joinable):
    return Api.of_kubeconfig(joinable.kubeconfig())


@pytest.fixture
def good(joinable, api):
    token = invitations.new_token()
    invitations.create(api, token, None, "")
    assert invitations.is_signed(api, token, within=waiting.LIMIT)
    endpoint = joinable.url.removeprefix("https://")
    return {"endpoint": endpoint, "token": token.text, "ca_cert_hash": tokens.hash_of(joinable.authority)}


def refusal(given, **changes):
    with pytest.raises(Failure) as failure:
        invitation.check(**given | changes)
    assert (given | changes)["token"][7:] not in str(failure.value)
    return str(failure.value)


def test_a_good_invitation_tells_of_the_cluster(good, cluster, admin):
    cluster.create(manifests.manifest("v1", "Node", "taken"))
    welcome = invitation.check(**good, node="taken")
    assert (welcome.pod_subnet, welcome.service_subnet) == ("172.20.0.0/16", "172.21.0.0/20")
    assert welcome.version == admin.get("/version")["gitVersion"]
    assert welcome.has_monok8s and welcome.existing_node.name == "taken"
    assert invitation.check(**good, node="free").existing_node is None


def test_each_wrong_value_has_its_own_cause_and_fix(good):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        said = refusal(good, endpoint=f"127.0.0.1:{closed.getsockname()[1]}")
    assert "is unreachable from this node (Connection refused); correct `join.endpoint`" in said
    said = refusal(good, ca_cert_hash=f"sha256:{'0' * 64}")
    assert said.startswith("the CA hash is wrong") and "take `join.caCertHash`" in said
    assert "zzzzzz has expired, or the cluster at" in refusal(good, token=UNKNOWN)
    assert "has another secret after its dot" in refusal(good, token=good["token"][:7] + UNKNOWN[7:])
    assert "is not 6 lower-case letters" in refusal(good, token="abcdef-0123456789abcdef")
    assert "is not host:port" in refusal(good, endpoint="127.0.0.1:99999")


def test_a_token_that_has_expired_is_refused_while_its_signature_lingers(good, joinable, api, admin):
    path = f"/api/v1/namespaces/kube-system/secrets/bootstrap-token-{good['token'][:6]}"
    joinable.stop("kube-controller-manager")
    try:
        admin.patch(path, {"stringData": {"expiration": "2001-01-01T00:00:00Z"}})
        with joinable.client(good["token"]) as holder:
            waiting.until(lambda: holder.http.get("/api").status_code == 401)
        assert "has expired, or is not for authentication; make a new one" in refusal(good)
    finally:
        joinable.start_disruption_controller()


def test_a_fresh_tokens_signature_is_waited_for(good, api, monkeypatch):
    monkeypatch.setattr(invitation, "_SIGNATURE_TIME", waiting.LIMIT)
    token = invitations.new_token()
    threading.Timer(0.3, invitations.create, (api, token, datetime.now(UTC) + timedelta(hours=1), "")).start()
    assert invitation.check(**good | {"token": token.text}).domain == "theirs.test"


@contextmanager
def imitation(folder, shown, signer, *, ahead=timedelta(), valid_from=timedelta(days=-1)):
    """A server that shows a CA in its cluster-info. Yields its endpoint, and the credentials that it is sent."""
    sent, key = [], ec.generate_private_key(ec.SECP256R1())

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            sent.extend(self.headers.get_all("Authorization", []))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(tokens.cluster_info(shown) if shown else "hello").encode())

        def date_time_string(self, timestamp=None):
            return super().date_time_string(time.time() + ahead.total_seconds())

        def log_message(self, *_):
            """Nothing."""

    plain = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    pem = folder / "server.pem"
    pem.write_text(key.private_bytes(*plain).decode() + tokens.certificate(key, signer, valid_from=valid_from))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", sent
        server.shutdown()


OWN_KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
CA = tokens.certificate(OWN_KEY)
LATER = timedelta(days=10)


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"shown": CA, "signer": OTHER_KEY}, "its own certificate is not from that CA"),
        ({"shown": CA, "signer": OWN_KEY}, "does not know it"),
        ({"shown": None, "signer": OWN_KEY}, "is not a Kubernetes API server"),
        ({"shown": CA, "signer": OWN_KEY, "ahead": LATER, "valid_from": LATER / 2}, "clock is 240.0 hours behind"),
        ({"shown": CA, "signer": OWN_KEY, "valid_from": -10 * LATER}, "is out of date; run `kubeadm certs renew`"),
    ],
    ids=["copied-ca", "unsigned", "other-service", "clock", "expired-certificate"],
)
def test_a_server_that_is_not_verified_never_sees_the_token(tmp_path, server, cause):
    with imitation(tmp_path, **server) as (endpoint, sent):
        assert cause in refusal({"endpoint": endpoint, "token": UNKNOWN, "ca_cert_hash": tokens.hash_of(CA)})
    assert sent == []


def test_the_hash_is_right_for_every_kind_of_key():
    keys = (rsa.generate_private_key(65537, 2048), OWN_KEY, ed25519.Ed25519PrivateKey.generate())
    bundle = [tokens.certificate(key) for key in keys]
    assert list(authorities("# Ours\r\n".join(bundle))) == [tokens.hash_of(pem) for pem in bundle]
