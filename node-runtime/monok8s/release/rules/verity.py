"""The hash tree that `veritysetup format --no-superblock --salt=-` appends to a root, with blocks of 4 KiB."""

import hashlib
from collections.abc import Iterator
from itertools import pairwise

from monok8s.release.rules.chunks import Span

BLOCK = 4096
# How much one block of hashes covers.
COVERED = BLOCK // hashlib.sha256().digest_size * BLOCK


def levels(data_size: int) -> Iterator[tuple[Span, Span]]:
    """Pairs of a span and the span of its hashes, from the data upwards. On the disk the top level comes first."""
    sizes = [data_size]
    while sizes[-1] > BLOCK:
        sizes.append(-(-sizes[-1] // COVERED) * BLOCK)
    spans, end = [Span(0, data_size)], sum(sizes)
    for size in sizes[1:]:
        spans.append(Span(end - size, end))
        end -= size
    return pairwise(spans)


def block_of_hashes(covered: bytes) -> bytes:
    hashes = (hashlib.sha256(covered[at : at + BLOCK]).digest() for at in range(0, len(covered), BLOCK))
    return b"".join(hashes).ljust(BLOCK, b"\0")
