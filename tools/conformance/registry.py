"""Runs on a node, and serves its own images on loopback to the tests that set `imagePullPolicy: Always`."""

import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_BLOBS = Path("/var/lib/containerd/io.containerd.content.v1.content/blobs")
# containerd tells a mirror in `ns` which registry it means.
_REQUEST = re.compile(r"/v2/(?P<repository>.+)/(manifests|blobs)/(?P<reference>[\w.:-]+)\?ns=(?P<registry>[\w.-]+)")


def _find(request: re.Match[str]) -> tuple[str, str]:
    """Its media type and digest."""
    if request["reference"].startswith("sha256:"):
        return "application/octet-stream", request["reference"]
    name = "{registry}/{repository}:{reference}".format_map(request.groupdict())
    listing = subprocess.check_output(["ctr", "--namespace=k8s.io", "images", "list"], text=True)
    return next(((row[1], row[2]) for row in map(str.split, listing.splitlines()) if row[0] == name), ("", ""))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        kind, digest = _find(request) if (request := _REQUEST.fullmatch(self.path)) else ("", "")
        if not (file := _BLOBS / digest.replace(":", "/")).is_file():
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(file.stat().st_size))
        self.send_header("Docker-Content-Digest", digest)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(file.read_bytes())

    def do_HEAD(self) -> None:
        self.do_GET()


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), _Handler).serve_forever()
