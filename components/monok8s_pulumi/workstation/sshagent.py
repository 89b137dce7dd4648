"""Lends OpenSSH keys that stay in this process, so that none is left on a disk or in memory if we are killed.

The messages are those of draft-miller-ssh-agent.
"""

import base64
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from monok8s_pulumi.workstation.keys import KeyPair

_FAILURE, _LIST, _LISTED, _SIGN, _SIGNED = (bytes([number]) for number in (5, 11, 12, 13, 14))


class Agent(NamedTuple):
    # Private to this user, and removed with the agent.
    directory: Path
    socket: Path
    public_keys: list[Path]


def _string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _answer(seeds: tuple[bytes, ...], request: bytes) -> bytes:
    keys = {_string(base64.b64decode(KeyPair.of(seed).public.split()[1])): seed for seed in seeds}
    if request == _LIST:
        return _LISTED + len(keys).to_bytes(4) + b"".join(key + _string(b"") for key in keys)
    for key, seed in keys.items():
        if request.startswith(_SIGN + key):
            # Between the data's length and the flags.
            signature = Ed25519PrivateKey.from_private_bytes(seed).sign(request[1 + len(key) + 4 : -4])
            return _SIGNED + _string(_string(b"ssh-ed25519") + _string(signature))
    return _FAILURE


def _serve(listener: socket.socket, seeds: tuple[bytes, ...]) -> None:
    with suppress(ConnectionError), listener.accept()[0] as client, client.makefile("rb") as requests:
        while size := requests.read(4):
            client.sendall(_string(_answer(seeds, requests.read(int.from_bytes(size)))))


@contextmanager
def serving(*seeds: bytes) -> Iterator[Agent]:
    """Serves one run of `ssh` or `ssh-keygen`, which must end first."""
    # A socket's path has room for about 100 bytes, which TMPDIR may use up.
    with tempfile.TemporaryDirectory(prefix="monok8s-", dir="/tmp") as name, socket.socket(socket.AF_UNIX) as listener:
        agent = Agent(Path(name), Path(name, "agent"), [Path(name, f"{at}.pub") for at in range(len(seeds))])
        for file, seed in zip(agent.public_keys, seeds, strict=True):
            file.write_text(KeyPair.of(seed).public + "\n")
        listener.bind(str(agent.socket))
        listener.listen()
        server = threading.Thread(target=_serve, args=(listener, seeds), daemon=True)
        server.start()
        try:
            yield agent
        finally:
            # Ends the thread if no program came.
            with socket.socket(socket.AF_UNIX) as last:
                last.connect(str(agent.socket))
            server.join()
