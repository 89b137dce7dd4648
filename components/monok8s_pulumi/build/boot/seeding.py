"""Puts a seed into the initramfs of an installer that was built with a filler in its place."""

import gzip

# How `gzip -n` starts a stream.
_GZIP = b"\x1f\x8b\x08" + bytes(5)


def _archive(seed: bytes) -> bytes:
    """A gzipped cpio archive of /seed.json, for root alone."""

    def entry(name: bytes, mode: int, content: bytes) -> bytes:
        fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        header = b"070701" + b"".join(b"%08X" % field for field in fields) + name + b"\0"
        return b"".join(piece + bytes(-len(piece) % 4) for piece in (header, content))

    return gzip.compress(entry(b"seed.json", 0o100600, seed) + entry(b"TRAILER!!!", 0, b""), mtime=0)


def replace_filler(blank: bytes, ramdisk: slice, filler: bytes, seed: bytes) -> bytearray:
    """The result keeps its length, since Linux skips zeros after an archive."""
    last = slice(blank.rindex(_GZIP, ramdisk.start, ramdisk.stop), ramdisk.stop)
    if filler not in gzip.decompress(blank[last]):
        raise ValueError("its ramdisk does not end in the filler")
    seeded = bytearray(blank)
    seeded[last] = _archive(seed).ljust(last.stop - last.start, b"\0")
    return seeded
