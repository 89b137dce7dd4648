"""Makes every device trust the stack's release key, and no other. It needs no `ctl`, so any release takes it."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable
from monok8s.model import names
from monok8s.release.rules.manifest import Catalog
from monok8s_pulumi.build import bundles
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.steps.prepare import PREVIOUS_OUTPUT
from monok8s_pulumi.steps.requests import Flashed, TrustRequest

log = logging.getLogger(__name__)
_REPLACE = (
    'cat >"$1.new" && [ "$(wc -c <"$1.new")" -eq "$2" ] && chmod 644 "$1.new" && sync && mv "$1.new" "$1" && sync'
)


def _put(node: NodeClient, file: Path, content: bytes) -> None:
    node.ssh.run("sh", "-c", _REPLACE, "sh", str(file), str(len(content)), then=[content])


def _give(node: NodeClient) -> None:
    keys = node.keys
    if node.ssh.run("cat", str(paths.RELEASE_KEY)).decode().strip() == keys.release.public:
        return
    for entry in node.ssh.ask(Catalog, "depot", "list").releases:
        manifest = node.ssh.run("cat", str(paths.DEPOT / entry.url / names.MANIFEST))
        _put(node, paths.DEPOT / entry.url / names.SIGNATURE, bundles.sign(manifest, keys))
    _put(node, paths.RELEASE_KEY, f"{keys.release.public}\n".encode())
    log.info("%s trusts the new release key", node.name)


def spread(request: TrustRequest) -> str:
    public = request.keys.release.public
    rotated = os.environ.get(PREVIOUS_OUTPUT, "").strip() not in ("", public)

    def reach(device: Flashed) -> None:
        node = NodeClient(request.keys, device.host)
        if rotated:
            once_reachable(lambda: _give(node), timeout=60)
            return
        # It should have the key already, and so may be off.
        try:
            _give(node)
        except Failure as failure:
            log.info("%s", failure)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(reach, request.devices))
    return public
