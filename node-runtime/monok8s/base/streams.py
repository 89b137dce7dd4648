"""Reads and unpacks streams of bytes, piece by piece."""

import subprocess
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from monok8s.base.errors import Failure, Unreachable
from monok8s.base.process import feed

CHUNK = 1 << 20


def take(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := stream.read(min(CHUNK, size))):
            raise Unreachable(f"the stream ended {size} bytes early")
        size -= len(chunk)
        yield chunk


def recut(pieces: Iterable[bytes], sizes: Iterable[int]) -> Iterator[bytes]:
    held, source = bytearray(), iter(pieces)
    for size in sizes:
        while len(held) < size:
            if (piece := next(source, None)) is None:
                raise Failure("it holds less than its index says")
            held += piece
        yield bytes(held[:size])
        del held[:size]


def unpacked(compressed: Iterable[bytes]) -> Generator[bytes, None, None]:
    """It just ends where the input is damaged."""
    zstd = subprocess.Popen(["zstd", "-dqq"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert zstd.stdin and zstd.stdout
    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed, compressed, zstd.stdin)
        try:
            while piece := zstd.stdout.read(CHUNK):
                yield piece
        finally:
            zstd.kill()
            zstd.wait()
            zstd.stdout.close()
        feeding.result()
