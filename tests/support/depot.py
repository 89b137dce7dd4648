"""A depot on the workstation's address in the lab, which can be made to misbehave."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LARGE = 1 << 20


@contextmanager
def serving(address, read, faults=()):
    """`read` gives a path's content. Each answer with a large file takes the next fault off the list."""
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = read(self.path.lstrip("/"))
            fault = faults.pop(0) if faults and len(content) > LARGE else ""
            asked = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
            start = 0 if fault == "ignore-range" else asked
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content[start : start + LARGE if fault in ("drop", "stall") else None])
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
