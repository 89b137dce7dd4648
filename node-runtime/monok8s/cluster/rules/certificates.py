"""Rules for certificates: when one is renewed, which CA signs it, and how its DER is read."""

import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from monok8s.base.documents import Record

# A node renews its own with about this much left.
MARGIN = timedelta(days=90)
# As kubeadm does, for clocks that differ a little.
BACKDATED = timedelta(minutes=5)
_SPREAD_HOURS = 7 * 24


class Certificate(Record, frozen=True, kw_only=True):
    name: str
    not_before: datetime
    not_after: datetime
    # A CA, which nothing renews.
    authority: bool = False

    def is_valid(self, now: datetime) -> bool:
        return self.not_before <= now < self.not_after

    def is_due(self, now: datetime, node: str) -> bool:
        """Whether to renew it now. The margin differs by node, so that API servers do not restart together."""
        margin = MARGIN + timedelta(hours=zlib.crc32(node.encode()) % _SPREAD_HOURS)
        return self.not_after - now < margin


def authority_of(leaf: str) -> str:
    if "etcd" in leaf:
        return "etcd/ca"
    return "front-proxy-ca" if leaf.startswith("front-proxy") else "ca"


def clock_behind(certificates: Iterable[Certificate], now: datetime) -> str | None:
    latest = max(certificates, key=lambda certificate: certificate.not_before, default=None)
    if not latest or latest.not_before <= now:
        return None
    return (
        f"the clock is behind: it says {now:%Y-%m-%d}, and the certificate {latest.name} is valid from "
        f"{latest.not_before:%Y-%m-%d %H:%M} UTC. Give the node a time server with `cluster.ntp`, or set it with `date`"
    )


def der_elements(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yields each DER element as its tag, its content and its whole encoding. Raises ValueError if one is cut off."""
    while data:
        start, (tag, size) = 2, data[:2]
        if size & 0x80:
            start += size & 0x7F
            size = int.from_bytes(data[2:start])
        if start + size > len(data):
            raise ValueError("cut off")
        yield tag, data[start : start + size], data[: start + size]
        data = data[start + size :]
