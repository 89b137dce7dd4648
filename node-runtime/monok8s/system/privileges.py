"""Lets a server give up root, and keep a few fixed questions that a child answers as root."""

import os
import pwd
import socket
import threading
import traceback
from collections.abc import Callable, Sequence

Question = Callable[[], bytes]


def _answer(question: Question, channel: socket.socket) -> None:
    """Reads nothing from the server but that it asks. The child ends with the server."""
    try:
        while channel.recv(1):
            answer = question()
            channel.sendall(len(answer).to_bytes(4) + answer)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _asking(channel: socket.socket) -> Question:
    lock, answers = threading.Lock(), channel.makefile("rb")

    def ask() -> bytes:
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

    return ask


def drop(user: str, questions: Sequence[Question]) -> list[Question]:
    """Returns a stand-in for each question. Call it before any thread is started."""
    pairs = [socket.socketpair() for _ in questions]
    if os.fork() == 0:
        for question, (theirs, own) in zip(questions, pairs, strict=True):
            theirs.close()
            threading.Thread(target=_answer, args=(question, own)).start()
        threading.Event().wait()
    for _, childs in pairs:
        childs.close()
    account = pwd.getpwnam(user)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    return [_asking(own) for own, _ in pairs]
