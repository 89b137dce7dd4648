"""Where an API server is, and who we are to it: from a pod's service account, or from a kubeconfig."""

import base64
import json
import os
import ssl
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from monok8s.base import documents, http
from monok8s.base.errors import Failure
from monok8s.kube.kubeconfig import Kubeconfig, Object
from monok8s.model import names

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN_TIME = 300


def _from_plugin(plugin: Object, cluster: Object) -> Object:
    name = plugin["command"]
    spec = {"interactive": False} | ({"cluster": cluster} if plugin.get("provideClusterInfo") else {})
    asked = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    try:
        environment = os.environ | {str(pair["name"]): str(pair["value"]) for pair in plugin.get("env") or []}
        # Its standard error is the user's: that is where it asks for a login.
        output = subprocess.check_output(
            [name, *map(str, plugin.get("args") or [])],
            stdin=subprocess.DEVNULL,
            env=environment | {"KUBERNETES_EXEC_INFO": json.dumps(asked)},
            timeout=_PLUGIN_TIME,
        )
        status = json.loads(output)["status"]
        if "token" in status:
            return {"token": status["token"]}
        pair = {"client-certificate-data": "clientCertificateData", "client-key-data": "clientKeyData"}
        return {key: base64.b64encode(status[field].encode()).decode() for key, field in pair.items()}
    except OSError as error:
        fix = plugin.get("installHint") or "install it"
        raise Failure(f"the kubeconfig's plugin {name} cannot be run: {error.strerror}; {fix}") from None
    except (subprocess.SubprocessError, LookupError, TypeError, ValueError, AttributeError):
        raise Failure(f"the kubeconfig's plugin {name} gave no credential; log in, until kubectl works") from None


def _pem(entry: Object, key: str) -> bytes:
    return base64.b64decode(entry.get(f"{key}-data") or "")


class Access:
    def __init__(self, config: Kubeconfig) -> None:
        self.server: str = config.cluster["server"]
        self.proxy: str = config.cluster.get("proxy-url", "")
        self._cluster, self._given, self._token_file = config
        self.log_in()

    @classmethod
    def of_pod(cls) -> tuple[Self, str]:
        """The service account's access, and the pod's namespace."""
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        try:
            namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip() or names.NAMESPACE
            cluster = {
                "server": server,
                "certificate-authority-data": base64.b64encode((SERVICE_ACCOUNT / "ca.crt").read_bytes()),
            }
            return cls(Kubeconfig(cluster, {}, SERVICE_ACCOUNT / "token")), namespace
        except FileNotFoundError:
            raise Failure("this pod has no service account's token; make it with `ctl create`") from None

    @property
    def has_plugin(self) -> bool:
        return bool(self._given.get("exec"))

    def log_in(self) -> None:
        self._user = (_from_plugin(self._given["exec"], self._cluster) if self.has_plugin else {}) | self._given
        try:
            self.tls = None if self.server.startswith("http://") else self._context()
        except (ssl.SSLError, ValueError, TypeError):
            raise Failure("the kubeconfig's CA, certificate or key cannot be used; check it with kubectl") from None

    def _context(self) -> ssl.SSLContext:
        if authority := _pem(self._cluster, "certificate-authority"):
            context = http.trusting(authority.decode("ascii", "ignore") or "none")
        elif self._cluster.get("insecure-skip-tls-verify") is True:
            context = http.unverified()
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_default_certs()
        if certificate := _pem(self._user, "client-certificate"):
            # OpenSSL takes a key from a file alone.
            with tempfile.NamedTemporaryFile() as pair:
                pair.write(certificate + b"\n" + _pem(self._user, "client-key"))
                pair.flush()
                context.load_cert_chain(pair.name, password="")
        return context

    def headers(self) -> dict[str, str]:
        user = self._user
        # Read each time, since the kubelet replaces it.
        token = documents.as_text(self._token_file.read_bytes()) if self._token_file else user.get("token")
        if token:
            return {"Authorization": f"Bearer {str(token).strip()}"}
        if user.get("username") and user.get("password"):
            pair = base64.b64encode(f"{user['username']}:{user['password']}".encode()).decode()
            return {"Authorization": f"Basic {pair}"}
        return {}
