"""Reads the list of modules that Go's linker leaves in a program, as `go version -m` does."""

import re
from typing import NamedTuple

# The mark, a pointer's size, the flags of Go 1.18 and later, and padding.
_HEADER = re.compile(rb"\xff Go buildinf:[\x04\x08][\x02\x03]\0{16}")
# The list lies between two marks of this length.
_FRAME = 16


class Module(NamedTuple):
    path: str
    # Empty for one that was built from a folder.
    version: str


def _text(program: bytes, at: int) -> tuple[bytes, int]:
    """A string behind its length as a varint, and where it ends."""
    length = 0
    for index, byte in enumerate(program[at : at + 5]):
        length |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            start = at + index + 1
            return program[start : start + length], start + length
    return b"", at


def of(program: bytes) -> list[Module]:
    """The standard library comes first. Nothing for a program that is not Go's."""
    if not (header := _HEADER.search(program)):
        return []
    compiler, at = _text(program, header.end())
    if not (release := re.match(rb"go(\d[\w.]*)", compiler)):
        return []
    modules = [Module("stdlib", release[1].decode())]
    for line in _text(program, at)[0][_FRAME:-_FRAME].decode(errors="replace").splitlines():
        kind, path, version, *_ = *line.split("\t"), "", ""
        module = Module(path, "" if version == "(devel)" else version)
        if kind in ("mod", "dep"):
            modules.append(module)
        elif kind == "=>" and module.version:
            modules[-1] = module
    return modules
