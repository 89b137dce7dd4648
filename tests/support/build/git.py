"""A git repository of the test's own, served on loopback."""

import os
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

# The same files give the same commit, whoever runs this and when.
_FIXED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "test", "EMAIL": "test@example.com", "DATE": "2026-01-01T00:00:00Z"}.items()
}


class Repository:
    def __init__(self, folder, url):
        self._folder, self.url = folder, url
        self._git("init", "--quiet")

    def _git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self._folder, env=os.environ | _FIXED, text=True)

    def commit(self, files):
        """Returns the commit as a board.json names one."""
        for name, text in files.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(text)
        self._git("add", "--all")
        self._git("commit", "--quiet", "--message=files")
        return {"git": self.url, "commit": self._git("rev-parse", "HEAD").strip()}


class _Daemon(socketserver.BaseRequestHandler):
    def handle(self):
        command = ["git", "daemon", "--inetd", "--export-all", f"--base-path={self.server.base}"]
        subprocess.run([*command, "--log-destination=none"], stdin=self.request, stdout=self.request, check=False)


@contextmanager
def served(port=0):
    with tempfile.TemporaryDirectory() as base, _Server(("127.0.0.1", port), _Daemon) as server:
        server.base = base
        Path(base, "repository").mkdir()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Repository(Path(base, "repository"), f"git://127.0.0.1:{server.server_address[1]}/repository")
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
