import http.client
import http.server
import json
import socket
import threading
import time

import pytest

from integration.components.canned_steps import kubeconfig
from monok8s.base.errors import Unreachable
from monok8s.kube.api import Api, ApiFailure


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"kind": "Status", "code": self.server.code, "message": "not now"}).encode()
        self.send_response(self.server.code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize(("code", "passing"), [(429, True), (503, True), (401, False), (403, False)])
def test_only_a_refusal_that_will_pass_is_worth_another_try(code, passing):
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.code = code
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(ApiFailure, match="not now") as failure:
            Api.of_kubeconfig(kubeconfig(server.server_port)).all_progress()
    assert (failure.value.code, isinstance(failure.value, Unreachable)) == (code, passing)


def test_kept_connections_are_closed_though_the_garbage_collector_has_closed_the_socket_of_one():
    api = Api.of_kubeconfig(kubeconfig(1))
    connections = [http.client.HTTPConnection("127.0.0.1") for _ in range(2)]
    ends = socket.socketpair()
    for connection, end in zip(connections, ends, strict=True):
        connection.sock = end
        api._wire._idle.append((connection, time.monotonic()))
    ends[1].close()
    api._wire.close()
    assert [connection.sock for connection in connections] == [None, None]
