"""Lets a server drop root, while a child process keeps it to run a few fixed functions on request."""

import os
import pwd
import socket
import threading
import traceback
from collections.abc import Callable, Sequence

Call = Callable[[], bytes]


def _serve(call: Call, channel: socket.socket) -> None:
    """Runs `call` for each request. It takes no input from the server, and exits when the server does."""
    try:
        while channel.recv(1):
            answer = call()
            channel.sendall(len(answer).to_bytes(4) + answer)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _proxy(channel: socket.socket) -> Call:
    lock, answers = threading.Lock(), channel.makefile("rb")

    def proxy() -> bytes:
        with lock:
            try:
                channel.sendall(b"?")
                size = answers.read(4)
            except OSError:
                size = b""
            if not size:
                # The child has died, and only a restart by the supervisor brings root back.
                os._exit(1)
            return answers.read(int.from_bytes(size))

    return proxy


def drop(user: str, calls: Sequence[Call]) -> list[Call]:
    """Switches to `user`, and returns for each call a proxy that runs it as root. Use it before any thread starts."""
    pairs = [socket.socketpair() for _ in calls]
    if os.fork() == 0:
        for call, (theirs, own) in zip(calls, pairs, strict=True):
            theirs.close()
            threading.Thread(target=_serve, args=(call, own)).start()
        threading.Event().wait()
    for _, child_end in pairs:
        child_end.close()
    account = pwd.getpwnam(user)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    return [_proxy(own) for own, _ in pairs]
