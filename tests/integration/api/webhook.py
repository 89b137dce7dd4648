"""An admission webhook on loopback, which the real API server calls."""

import base64
import json
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509

from integration.api import manifests
from support.pki import Pair

NAME, SERVICE = "guard.example.com", "guard"
ALLOW, DENY, FAIL, HANG = "allow", "deny", "fail", "hang"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        # What a test sends to see that the webhook is in force.
        answer = DENY if request["dryRun"] else self.server.answer(request)
        if answer == HANG:
            self.server.ending.wait(40)
        if answer in (ALLOW, DENY):
            response = {"uid": request["uid"], "allowed": answer == ALLOW, "status": {"message": "not today"}}
            body = json.dumps(review | {"response": response}).encode()
            with suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

    def log_message(self, *_):
        pass


class Webhook(ThreadingHTTPServer):
    """`answer` takes the admission request. Its Service selects the pods of `manifests.pod(SERVICE, ...)`."""

    def __init__(self, cluster, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cluster, self.ending, self._made = cluster, threading.Event(), None
        self.answer = lambda request: ALLOW
        self._authority = Pair("CN=webhooks")
        Pair("CN=guard", self._authority, names=[x509.DNSName(f"{SERVICE}.default.svc")]).save(folder / "tls")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def _admits(self, path):
        return self.cluster.admin.may_patch(path, {"metadata": {"labels": {"probe": "1"}}})

    def guard(self, path, group, resource, **settings):
        """Puts it in force for updates of a resource, of which `path` is one."""
        spec = {"type": "ExternalName", "externalName": "localhost", "selector": {"app": SERVICE}}
        self.cluster.create(manifests.manifest("v1", "Service", SERVICE, "default", spec=spec))
        webhook = {
            "name": NAME,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "service": {"namespace": "default", "name": SERVICE, "port": self.server_port},
                "caBundle": base64.b64encode(self._authority.pem).decode(),
            },
            "rules": [{"apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource]}],
        }
        kind = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
        self._made = self.cluster.create(manifests.manifest(*kind, SERVICE, webhooks=[webhook | settings])), path
        self.cluster.expects_refusals = True
        self.cluster.until(lambda: not self._admits(path))

    def close(self):
        self.ending.set()
        if self._made:
            self.cluster.admin.delete(self._made[0])
            self.cluster.until(lambda: self._admits(self._made[1]))
        self.shutdown()
        self.server_close()
