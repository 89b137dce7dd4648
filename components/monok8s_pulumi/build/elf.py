"""Writes a minimal Linux executable for either architecture, with no compiler, to test emulation."""

import struct

from monok8s.model.board import Architecture

_MACHINES = {"amd64": 62, "arm64": 183}
_BASE = 0x400000
_HEADERS = 64 + 56


def _code(architecture: Architecture, length: int) -> bytes:
    """write(1, the bytes after the code, length), then exit(0)."""
    if architecture == "amd64":
        # mov eax, 1; mov edi, 1; lea rsi, [rip + 16]; mov edx, length; syscall; mov eax, 60; xor edi, edi; syscall
        return bytes.fromhex(
            f"b801000000 bf01000000 488d3510000000 ba{struct.pack('<I', length).hex()} 0f05 b83c000000 31ff 0f05"
        )
    # mov x0, 1; adr x1, . + 28; mov x2, length; mov x8, 64; svc 0; mov x0, 0; mov x8, 93; svc 0
    write = (0xD2800020, 0x100000E1, 0xD2800002 | length << 5, 0xD2800808, 0xD4000001)
    return struct.pack("<8I", *write, 0xD2800000, 0xD2800BA8, 0xD4000001)


def printing(text: str, architecture: Architecture) -> bytes:
    """A static executable that prints the text."""
    data = text.encode()
    assert len(data) < 1 << 16
    body = _code(architecture, len(data)) + data
    size = _HEADERS + len(body)
    header = struct.pack("<HHIQQQI6H", 2, _MACHINES[architecture], 1, _BASE + _HEADERS, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<II6Q", 1, 5, 0, _BASE, _BASE, size, size, 0x10000)
    return b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + header + segment + body
