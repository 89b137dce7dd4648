"""Bootstrap tokens, and the public cluster-info ConfigMap by which a joining node verifies its cluster."""

import base64
import hashlib
import hmac
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple, Self

from monok8s.base.errors import Failure
from monok8s.cluster.rules.certificates import der_elements
from monok8s.kube import kubeconfig
from monok8s.model.workloads import Object

ID, SECRET = "[a-z0-9]{6}", "[a-z0-9]{16}"
CA_HASH = "sha256:[0-9a-f]{64}"
SECRET_TYPE = "bootstrap.kubernetes.io/token"
SECRETS = "/api/v1/namespaces/kube-system/secrets"
CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
_GROUP = "system:bootstrappers:kubeadm:default-node-token"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")
_VERSION_TAG = 0xA0


class Token(NamedTuple):
    id: str
    secret: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(rf"({ID})\.({SECRET})", text)):
            raise Failure(
                "the join token is not 6 lower-case letters or digits, a dot and 16 more; "
                "copy it from `monok8s join-token`"
            )
        return cls(match[1], match[2])

    @property
    def text(self) -> str:
        return f"{self.id}.{self.secret}"

    def __repr__(self) -> str:
        return f"{self.id}.[secret]"


def secret_name(token_id: str) -> str:
    return f"bootstrap-token-{token_id}"


def manifest(token: Token, expires: datetime | None, description: str) -> Object:
    data = {
        "description": description,
        "token-id": token.id,
        "token-secret": token.secret,
        "usage-bootstrap-authentication": "true",
        "usage-bootstrap-signing": "true",
        "auth-extra-groups": _GROUP,
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": SECRET_TYPE,
        "metadata": {"name": secret_name(token.id), "namespace": "kube-system"},
        "stringData": data | ({"expiration": f"{expires.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"} if expires else {}),
    }


class Stored(NamedTuple):
    token: Token
    expires: datetime | None

    @classmethod
    def of(cls, secret: Object) -> Self | None:
        """Reads a token's Secret. None if no node could join with it."""
        try:
            data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            if {data["usage-bootstrap-authentication"], data["usage-bootstrap-signing"]} != {"true"}:
                return None
            expires = datetime.fromisoformat(data["expiration"]).astimezone(UTC) if data.get("expiration") else None
            return cls(Token.parse(f"{data['token-id']}.{data['token-secret']}"), expires)
        except (LookupError, ValueError, Failure):
            return None

    def has_expired(self, now: datetime) -> bool:
        return self.expires is not None and self.expires <= now


def _key_hash(certificate: bytes) -> str:
    """The hash of the certificate's raw SubjectPublicKeyInfo, which works for any kind of key."""
    (_, parts, _), *_ = der_elements(certificate)
    (_, signed, _), *_ = der_elements(parts)
    fields = [whole for tag, _, whole in der_elements(signed) if tag != _VERSION_TAG]
    # After the serial number, the signature's algorithm, the issuer, the validity and the subject.
    return f"sha256:{hashlib.sha256(fields[5]).hexdigest()}"


def authorities(pem: str) -> dict[str, str]:
    """The certificates in the PEM text, by the hash that kubeadm pins each with."""
    try:
        found = {_key_hash(base64.b64decode(match[1])): match[0] for match in _CERTIFICATE.finditer(pem)}
    except (LookupError, ValueError):
        found = {}
    if not found:
        raise Failure("the cluster's CA is not a PEM certificate")
    return found


def _url_safe(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class ClusterInfo(NamedTuple):
    data: Mapping[str, str]
    authorities: dict[str, str]
    endpoint: str

    @classmethod
    def of(cls, config_map: Object) -> Self:
        try:
            data = {str(key): str(value) for key, value in config_map["data"].items()}
            found = kubeconfig.only_cluster(data["kubeconfig"])
            return cls(data, authorities(found.authority), kubeconfig.endpoint_of(str(found.cluster.get("server"))))
        except (LookupError, TypeError, ValueError, AttributeError, Failure):
            raise Failure(
                "kube-public/cluster-info holds no kubeconfig with a CA; "
                "`kubeadm init phase bootstrap-token` on a control plane writes it anew"
            ) from None

    def signature(self, token: Token) -> str:
        return self.data.get(f"jws-kubeconfig-{token.id}", "")

    def is_signed_with(self, token: Token) -> bool:
        """Verifies the token's signature, a detached JWS over the kubeconfig."""
        header, _, signature = self.signature(token).partition("..")
        signed = f"{header}.{_url_safe(self.data['kubeconfig'].encode())}"
        expected = _url_safe(hmac.digest(token.secret.encode(), signed.encode(), "sha256"))
        return hmac.compare_digest(signature.encode(), expected.encode())
