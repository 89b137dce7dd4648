"""A read-only registry behind TLS and a password, for a node to pull from, and a proxy that leads to it alone."""

import base64
import datetime
import ipaddress
import json
import select
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.build import mirror

# Only the proxy knows where that is.
BEHIND_PROXY = "far.invalid"


def certificate(address, file):
    """Self-signed. The file gets its key too."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "registry")])
    names = [x509.IPAddress(ipaddress.ip_address(address)), x509.DNSName(BEHIND_PROXY)]
    day = datetime.timedelta(days=1)
    pem = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    file.write_bytes(pem + key.private_bytes(*plain))
    return pem.decode()


@contextmanager
def _running(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield
    server.shutdown()


def over_tls(server, file):
    """Gives the server a `certificate`, and returns the context in which it runs."""
    server.certificate = certificate(server.server_address[0], file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    return _running(server)


def _basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.server.content.files.get(self.path.partition("?")[0], b"")
        if self.headers["Authorization"] != self.server.authorization:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="registry"')
            body = b""
        else:
            self.send_response(200 if body else 404)
        if body and "/manifests/" in self.path:
            self.send_header("Content-Type", json.loads(body)["mediaType"])
            self.send_header("Docker-Content-Digest", mirror.digest(body))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@contextmanager
def serving(address, user, password, folder):
    """Yields the server, with its `name`, its `certificate`, and its `content` to fill."""
    with ThreadingHTTPServer((address, 0), _Handler) as server:
        server.name, server.content = f"{address}:{server.server_port}", mirror.Content()
        server.authorization = _basic(user, password)
        with over_tls(server, folder / "registry.pem"):
            yield server


class _Tunnel(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        if self.headers["Proxy-Authorization"] != self.server.authorization or self.path != f"{BEHIND_PROXY}:443":
            self.send_error(407)
            return
        with socket.create_connection(self.server.registry) as far:
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while (ready := select.select(list(other), [], [], 30)[0]) and (data := ready[0].recv(1 << 16)):
                other[ready[0]].sendall(data)


@contextmanager
def proxy_to(registry, user, password):
    """Yields the proxy's URL."""
    address = registry.server_address[0]
    with ThreadingHTTPServer((address, 0), _Tunnel) as server:
        server.registry, server.authorization = registry.server_address, _basic(user, password)
        with _running(server):
            yield f"http://{address}:{server.server_port}"
