"""nameserver.py ADDRESS FILE: gives every name under .test one address, and is silent while FILE exists."""

import os
import socket
import struct
import sys

ANSWER = "192.0.2.7"


def reply(query):
    end = query.index(b"\0", 12) + 5
    question = query[12:end]
    known = question.lower().endswith(b"\x04test\0\0\x01\0\x01")
    record = struct.pack("!HHHIH", 0xC00C, 1, 1, 5, 4) + socket.inet_aton(ANSWER) if known else b""
    flags = 0x8180 if b"\x04test\0" in question.lower() else 0x8183
    return query[:2] + struct.pack("!5H", flags, 1, known, 0, 0) + question + record


if __name__ == "__main__":
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((sys.argv[1], 53))
        while True:
            query, client = server.recvfrom(4096)
            if not os.access(sys.argv[2], os.F_OK):
                server.sendto(reply(query), client)
