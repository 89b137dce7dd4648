"""Requests for a kubelet's serving certificate."""

import base64
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

USAGES = ["digital signature", "server auth"]


def alt_names(*names):
    return [x509.IPAddress(ip_address(name)) if name[0].isdigit() else x509.DNSName(name) for name in names]


def request(node, names, subject=None, extensions=()):
    """As the spec of a CertificateSigningRequest holds it."""
    built = x509.CertificateSigningRequestBuilder()
    built = built.subject_name(x509.Name.from_rfc4514_string(subject or f"CN=system:node:{node},O=system:nodes"))
    for extension in (x509.SubjectAlternativeName(names), *extensions):
        built = built.add_extension(extension, critical=False)
    signed = built.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)).decode()
