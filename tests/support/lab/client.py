"""A client that writes to a cluster's endpoint all the time, and reads each write back."""

import base64
import itertools
import json
import secrets
import ssl
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

import yaml

from support.lab.workstation import eventually

_MAPS = "/api/v1/namespaces/default/configmaps"


class Client:
    def __init__(self, kubeconfig):
        config = yaml.safe_load(kubeconfig)
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.endpoint = cluster["server"].removeprefix("https://")
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.context.load_verify_locations(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        with tempfile.NamedTemporaryFile() as pair:
            pair.write(b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")))
            pair.flush()
            self.context.load_cert_chain(pair.name)
        self.acknowledged, self.unread, self.times = [], [], []

    def _status(self, method, path, body=None):
        try:
            with closing(HTTPSConnection(self.endpoint, timeout=2, context=self.context)) as connection:
                connection.request(method, path, body, {"Content-Type": "application/json"})
                return connection.getresponse().status
        except (OSError, HTTPException):
            return None

    def work(self, stop):
        prefix = secrets.token_hex(3)
        for number in itertools.count():
            if stop.wait(0.25):
                return
            name = f"{prefix}-{number}"
            if self._status("POST", _MAPS, json.dumps({"metadata": {"name": name}})) == 201:
                self.acknowledged.append(name)
                self.times.append(time.monotonic())
                if self._status("GET", f"{_MAPS}/{name}") == 404:
                    self.unread.append(name)

    @property
    def longest_gap(self):
        return max(after - before for before, after in itertools.pairwise(self.times))

    def await_writes(self):
        count = len(self.acknowledged)
        eventually(lambda: len(self.acknowledged) > count + 4, "the endpoint takes writes", 120)


@contextmanager
def in_use(workstation, what):
    """Fails if a write is lost. The longest gap is a figure, and is printed."""
    client, stop = Client(Path(workstation.environment["KUBECONFIG"]).read_text()), threading.Event()
    thread = threading.Thread(target=client.work, args=(stop,))
    thread.start()
    try:
        client.await_writes()
        yield client
        client.await_writes()
    finally:
        stop.set()
        thread.join()
    print(f"\n{what}: {len(client.acknowledged)} writes, the longest gap {client.longest_gap:.1f} s")
    stored = eventually(lambda: workstation.get("configmaps"), "the API answers")["items"]
    assert set(client.acknowledged) <= {item["metadata"]["name"] for item in stored}
    assert client.unread == []
