"""When a certificate is renewed."""

import zlib
from datetime import datetime, timedelta

from monok8s.model.documents import Record

# A node renews its own with about this much left.
MARGIN = timedelta(days=90)
_SPREAD_HOURS = 7 * 24


class Certificate(Record, frozen=True, kw_only=True):
    name: str
    not_before: datetime
    not_after: datetime
    # A CA, which nothing renews.
    authority: bool = False

    def is_due(self, now: datetime, node: str) -> bool:
        """Control planes are made within minutes of each other, and must not restart their API servers together."""
        margin = MARGIN + timedelta(hours=zlib.crc32(node.encode()) % _SPREAD_HOURS)
        return self.not_after - now < margin
