"""The real sshd on loopback, with the host key of the fakes' cp1."""

import os
import shutil
import socketserver
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tools import files
from unit.workstation.fakes import KEYS


@contextmanager
def serving(folder, authorized_keys):
    """Yields its port."""
    if not (sshd := shutil.which("sshd")) or os.geteuid():
        pytest.skip("needs sshd, and root, which is whom a device is asked for")
    # An sshd that root runs confines itself there, and only its service would make the folder.
    Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    files.write(folder / "host_key", KEYS.host("cp1").private, 0o600)
    files.write(folder / "authorized", authorized_keys)
    settings = (
        f"HostKey={folder}/host_key",
        f"AuthorizedKeysFile={folder}/authorized",
        "AuthenticationMethods=publickey",
        "StrictModes=no",
        "PermitUserRC=no",
        f"SetEnv=HOME={folder}",
    )

    class Session(socketserver.BaseRequestHandler):
        def handle(self):
            command = [sshd, "-i", "-f/dev/null", f"-E{folder}/log", *(f"-o{setting}" for setting in settings)]
            subprocess.run(command, stdin=self.request, stdout=self.request, timeout=60)

    with socketserver.TCPServer(("127.0.0.1", 0), Session) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
