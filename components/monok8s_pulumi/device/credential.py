"""The stack's kubeconfig, which must outlast the year of kubeadm's own.

That one is used until it is half spent. Each later one is signed with the cluster's CA, and is the same to the byte on
every workstation throughout a period, so that Pulumi sees a change only when a period ends.
"""

import base64
import hmac
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from monok8s.base.errors import Failure
from monok8s.kube import kubeconfig
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.workstation import routes
from monok8s_pulumi.workstation.keys import StackKeys

PERIOD = timedelta(days=180)
LIFETIME = timedelta(days=365)
_EPOCH = datetime(2020, 1, 1, tzinfo=UTC)
_PEM = serialization.Encoding.PEM
# OpenSSL's codes for a certificate that another CA has signed.
_OTHER_CA = (7, 19, 20, 21)


def _read(text: str) -> kubeconfig.Kubeconfig:
    return kubeconfig.parse(text, "the stack's kubeconfig")


def expiry(text: str) -> datetime | None:
    data = _read(text).user.get("client-certificate-data")
    return x509.load_pem_x509_certificate(base64.b64decode(data)).not_valid_after_utc if data else None


def _has_other_ca(config: kubeconfig.Kubeconfig) -> bool:
    """As after a restore from another cluster."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=config.authority)
    host, _, port = config.endpoint.rpartition(":")
    with suppress(OSError), routes.connect(host, int(port), 3) as plain:
        try:
            context.wrap_socket(plain, server_hostname=host).close()
        except ssl.SSLCertVerificationError as error:
            return error.verify_code in _OTHER_CA
    return False


def is_stale(text: str, endpoint: str, now: datetime) -> bool:
    if not (ends := expiry(text)):
        return False
    config = _read(text)
    return ends - now < PERIOD or config.endpoint != endpoint or _has_other_ca(config)


def issued(keys: StackKeys, ca_pem: bytes, ca_key_pem: bytes, now: datetime) -> tuple[bytes, bytes]:
    """A certificate and its key."""
    period = (now - _EPOCH) // PERIOD
    start = _EPOCH + period * PERIOD - timedelta(days=1)
    secret = hmac.digest(keys.host_seed, f"kubeconfig {period}".encode(), "sha512")
    key = ec.derive_private_key(int.from_bytes(secret[:31]) + 1, ec.SECP256R1())
    ca, ca_key = x509.load_pem_x509_certificate(ca_pem), serialization.load_pem_private_key(ca_key_pem, None)
    if not isinstance(ca_key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise Failure("the cluster's CA has a key that is neither RSA nor ECDSA, as kubeadm's are")
    subject = {NameOID.ORGANIZATION_NAME: "kubeadm:cluster-admins", NameOID.COMMON_NAME: "kubernetes-admin"}
    certificate = (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(*part) for part in subject.items()]))
        .issuer_name(ca.subject)
        .public_key(key.public_key())
        .serial_number(int.from_bytes(secret[32:40]) + 1)
        .not_valid_before(start)
        .not_valid_after(start + LIFETIME)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        .sign(ca_key, hashes.SHA256(), ecdsa_deterministic=isinstance(ca_key, ec.EllipticCurvePrivateKey) or None)
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return certificate.public_bytes(_PEM), private


def renewed(text: str, endpoint: str, control_plane: NodeClient, now: datetime) -> str:
    """With the names of the first. The CA's key is held in memory alone."""
    ca, ca_key = (control_plane.pki_file(name) for name in ("ca.crt", "ca.key"))
    certificate, key = (base64.b64encode(pem).decode() for pem in issued(control_plane.keys, ca, ca_key, now))
    document = yaml.safe_load(text)
    cluster = {"server": f"https://{endpoint}", "certificate-authority-data": base64.b64encode(ca).decode()}
    document["clusters"][0]["cluster"] |= cluster
    document["users"][0]["user"] = {"client-certificate-data": certificate, "client-key-data": key}
    return yaml.safe_dump(document).strip()
