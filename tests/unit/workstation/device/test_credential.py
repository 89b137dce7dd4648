from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa

from monok8s_pulumi.device import credential
from support.pki import Pair
from unit.workstation.fakes import KEYS


@pytest.mark.parametrize("key", [None, rsa.generate_private_key(65537, 2048)], ids=["ECDSA", "RSA"])
def test_it_changes_only_with_the_period_and_always_has_half_a_year_left(key):
    ca, seen = Pair("CN=kubernetes", key=key), set()
    for day in range(0, 360, 30):
        now = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=day)
        seen.add(pair := credential.issued(KEYS, ca.pem, ca.key_pem, now))
        certificate = x509.load_pem_x509_certificate(pair[0])
        certificate.verify_directly_issued_by(ca.certificate)
        assert certificate.not_valid_before_utc < now < certificate.not_valid_after_utc - timedelta(days=180)
    assert len(seen) in (2, 3)
