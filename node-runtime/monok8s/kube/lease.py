"""Lets one controller of several act."""

import logging
import time
from datetime import UTC, datetime

from monok8s.kube.api import Api, ApiFailure, Object
from monok8s.model import names
from monok8s.model.conditions import precise_stamp

log = logging.getLogger(__name__)
DURATION = 15
_RENEW_EVERY = 4


class Lease:
    def __init__(self, api: Api, identity: str) -> None:
        self._api, self._identity = api, identity
        self._seen: Object | None = None
        self._seen_at = self._renew_at = 0.0
        # Changes whenever another may have led in between.
        self.term = 0
        # As of the last look. A holder with nothing to do lets it expire, and looks again before it writes.
        self.is_ours = False

    def _is_free(self, spec: Object) -> bool:
        """By our clock since the last change that we saw, and never by the holder's own times."""
        if spec != self._seen:
            self._seen, self._seen_at = spec, time.monotonic()
        expired = time.monotonic() - self._seen_at > spec.get("leaseDurationSeconds", DURATION)
        return expired or not spec.get("holderIdentity")

    def hold(self) -> bool:
        """Takes or renews it where that is due. True means that it is ours for 10 seconds more."""
        began = time.monotonic()
        if began < self._renew_at:
            return True
        found = self._api.lease(names.CONTROLLER_LEASE)
        spec, now = (found or {}).get("spec", {}), precise_stamp(datetime.now(UTC))
        taking = spec.get("holderIdentity") != self._identity
        self.is_ours = self.is_ours and not taking
        if taking and not self._is_free(spec):
            return False
        ours = spec | {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION, "renewTime": now}
        if taking:
            ours |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        try:
            self._api.put_lease(names.CONTROLLER_LEASE, ours, found)
        except ApiFailure as failure:
            if failure.is_conflict:
                self.is_ours = False
                return False
            raise
        if taking:
            log.info("%s now leads", self._identity)
        self.term += not self.is_ours
        self._renew_at, self.is_ours = began + _RENEW_EVERY, True
        return True
