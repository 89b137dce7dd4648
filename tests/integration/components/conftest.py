import http.server
import json
import shutil
import threading

import pytest

from integration.components.engine import DEVICES, Checkout, NodeList, reset
from integration.components.mocked import KEYS_TEXT


@pytest.fixture(scope="session")
def api():
    with http.server.HTTPServer(("127.0.0.1", 0), NodeList) as server:
        reset(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def first_up(tmp_path_factory, api):
    checkout = Checkout(tmp_path_factory.mktemp("checkout"), api.server_port)
    checkout.configure(version="1.33.4", devices=DEVICES)
    checkout.pulumi("config", "set", "--secret", "keys", KEYS_TEXT)
    run = checkout.run("up")
    return checkout, run, {file: file.read_bytes() for file in (checkout.settings, checkout.state)}


@pytest.fixture
def stack(first_up, api):
    """As its first `up` left it, on 1.33.4 with imported keys."""
    checkout, run, saved = first_up
    for file, content in saved.items():
        file.write_bytes(content)
    api.release = json.loads(run.outputs("rollout-follow")["stdout"])["release"]
    yield checkout
    reset(api)
    shutil.rmtree(checkout.folder / "devices", ignore_errors=True)
