"""A cluster's CA, and certificates from it at any date."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Pair:
    def __init__(self, subject, issuer=None, left=365, key=None, addresses=(), names=()):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name, end = x509.Name.from_rfc4514_string(subject), datetime.now(UTC) + timedelta(days=left)
        names = [x509.DNSName("localhost"), *names, *(x509.IPAddress(ip_address(each)) for each in addresses)]
        built = (
            x509.CertificateBuilder()
            .subject_name(self.name)
            .issuer_name((issuer or self).name)
            .public_key(self.key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(end - timedelta(days=365 if issuer else 3650, minutes=5))
            .not_valid_after(end)
            .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
        )
        self.certificate = built.sign((issuer or self).key, hashes.SHA256())
        self.pem = self.certificate.public_bytes(PEM)
        self.key_pem = self.key.private_bytes(
            PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )

    def save(self, stem):
        stem.parent.mkdir(parents=True, exist_ok=True)
        stem.with_suffix(".crt").write_bytes(self.pem)
        stem.with_suffix(".key").write_bytes(self.key_pem)
        return self
