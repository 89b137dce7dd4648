"""Answers the UDP probes with which a workstation finds installers."""

import socket
from collections.abc import Callable
from contextlib import suppress

from monok8s.install.rules import discovery


def answer_one(listener: socket.socket, describe: Callable[[], discovery.Answer]) -> None:
    received, sender = listener.recvfrom(2 * discovery.PROBE_SIZE)
    if reply := discovery.reply(received, describe()):
        # There may be no route back.
        with suppress(OSError):
            listener.sendto(reply, sender)


def serve(address: tuple[str, int], describe: Callable[[], discovery.Answer]) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(address)
        while True:
            answer_one(listener, describe)
