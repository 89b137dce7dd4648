"""Makes every device trust the stack's release key, and no other."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor

from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable
from monok8s_pulumi.device import nodespec
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import Flashed, TrustRequest

log = logging.getLogger(__name__)


def spread(request: TrustRequest) -> str:
    public = request.keys.release.public
    rotated = os.environ.get(PREVIOUS_OUTPUT, "").strip() not in ("", public)

    def reach(device: Flashed) -> None:
        node = NodeClient(request.keys, device.host)
        if rotated:
            once_reachable(lambda: nodespec.trust(node), timeout=60)
            return
        # It should have the key already, and so may be off.
        try:
            nodespec.trust(node)
        except Failure as failure:
            log.info("%s", failure)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(reach, request.devices))
    return public
