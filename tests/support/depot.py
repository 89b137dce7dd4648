"""A depot on the workstation's address in the lab, which can be made to misbehave."""

import base64
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError

from monok8s.base import paths

LARGE = 1 << 20


def wanted(asked):
    """The slice that a Range header names."""
    first, last = (asked or "bytes=0-").removeprefix("bytes=").split("-")
    return slice(int(first), int(last) + 1 if last else None)


def stored_file(workstation, device, path):
    """From a device's release repository, over SSH, since its port serves only the cluster."""
    result = workstation.attempt("monok8s", "ssh", device, "--", "base64", f"{paths.REPOSITORY}/{path}")
    if result.returncode:
        raise KeyError(path)
    return base64.b64decode(result.stdout)


@contextmanager
def serving(address, read, faults=(), sent=None):
    """`read` gives a path's content. Each answer with a large file takes the next fault off the list."""
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                content = read(self.path.lstrip("/"))
            except (KeyError, HTTPError, FileNotFoundError):
                self.send_error(404)
                return
            fault = faults.pop(0) if faults and len(content) > LARGE else ""
            asked = None if fault == "ignore-range" else self.headers["Range"]
            content = content[wanted(asked)]
            if sent is not None:
                sent.append(len(content))
            self.send_response(206 if asked else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content[: len(content) // 2 if fault in ("drop", "stall") else None])
            if fault == "stall":
                closing.wait()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{address}:{server.server_port}"
        finally:
            closing.set()
            server.shutdown()
