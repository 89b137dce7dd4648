"""Checks whether a DNS server answers."""

import os
import socket
import struct

A, NS = 1, 2
_SERVER_FAILURE = 2


def answers(server: str, name: str, kind: int = A, *, tries: int = 2, port: int = 53) -> bool:
    """Whether the server answers a query. NXDOMAIN counts as an answer, and SERVFAIL does not."""
    identity = os.urandom(2)
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b".") if label)
    query = identity + struct.pack("!5H", 0x0100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)
    for _ in range(tries):
        try:
            with socket.socket(socket.AF_INET6 if ":" in server else socket.AF_INET, socket.SOCK_DGRAM) as link:
                link.settimeout(1)
                link.connect((server, port))
                link.send(query)
                reply = link.recv(4096)
        except OSError:
            continue
        if len(reply) >= 12 and reply.startswith(identity) and reply[3] & 0x0F != _SERVER_FAILURE:
            return True
    return False
