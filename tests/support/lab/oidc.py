"""An identity provider that publishes its key, and signs any token."""

import base64
import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from support.lab import registry


def _encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url, modulus = self.server.url, self.server.key.public_key().public_numbers().n
        keys = {"keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": _encoded(modulus.to_bytes(256))}]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps(keys if self.path == "/keys" else {"issuer": url, "jwks_uri": f"{url}/keys"}).encode()
        )


class _Issuer(ThreadingHTTPServer):
    def token(self, user, group):
        claims = {"iss": self.url, "aud": "kubernetes", "sub": user, "groups": [group], "exp": int(time.time()) + 3600}
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
        return f"{signed}.{_encoded(self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


@contextmanager
def issuing(address, directory):
    with _Issuer((address, 0), _Handler) as server:
        server.url, server.key = f"https://{address}:{server.server_port}", rsa.generate_private_key(65537, 2048)
        with registry.over_tls(server, directory / "issuer.pem"):
            yield server
