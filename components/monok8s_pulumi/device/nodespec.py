"""Changes a node's spec. A node of 3631a2f has a separate way for each part, and only this module knows them."""

import logging
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from monok8s.base import paths
from monok8s.base.errors import Failure
from monok8s.base.retry import attempts, once_reachable
from monok8s.config.rules.settings import Order
from monok8s.config.rules.spec import ReleaseKey, Update
from monok8s.model import names
from monok8s.observe.status import DeviceStatus
from monok8s.release.rules.manifest import Catalog
from monok8s_pulumi.build import bundles
from monok8s_pulumi.device.client import NodeClient

log = logging.getLogger(__name__)
_SETTLE_TIME = 900
_SETTINGS_OF_PROTOCOL_0 = {
    *("kubelet", "localDNS", "credentialProviders", "credentialProviderDir", "credentialProviderSecrets"),
}
_REPLACE = (
    'cat >"$1.new" && [ "$(wc -c <"$1.new")" -eq "$2" ] && chmod 644 "$1.new" && sync && mv "$1.new" "$1" && sync'
)


def settled(node: NodeClient) -> DeviceStatus:
    """Waits until a boot, or a trial that an earlier run left behind, has ended."""
    for _ in attempts(_SETTLE_TIME, interval=2):
        status = once_reachable(node.status)
        if (status.bootstrapped or status.last_failure) and not (status.settings and status.settings.trying):
            return status
    raise Failure(f"{node.name} is still starting after {_SETTLE_TIME} s; see `monok8s status`")


def _replace_file(node: NodeClient, file: Path, content: bytes) -> None:
    node.ssh.run("sh", "-c", _REPLACE, "sh", str(file), str(len(content)), then=[content])


def _apply_on_protocol_0(node: NodeClient, update: Update) -> None:
    if update.settings:
        if unknown := sorted(update.settings.public.keys() - _SETTINGS_OF_PROTOCOL_0):
            raise Failure(
                f"{node.name} runs an older release, which would ignore `{unknown[0]}`; run `pulumi up` again once "
                "the rollout has reached it"
            )
        order = Order(settings=update.settings, stamp=update.stamp or 0)
        node.ssh.run("ctl", "settings", "put", request=order, relay=True)
    if update.profile:
        node.ssh.run("ctl", "configure", request=update.profile, relay=True)
    if update.release_key:
        for directory, signature in update.release_key.signatures.items():
            _replace_file(node, paths.REPOSITORY / directory / names.SIGNATURE, signature)
        _replace_file(node, paths.RELEASE_KEY, f"{update.release_key.public}\n".encode())


def apply(node: NodeClient, update: Update) -> None:
    """Has the node try the update, and raises if it has rolled it back."""
    if node.protocol:
        node.ssh.run("ctl", "settings", "put", request=update, relay=True)
    else:
        _apply_on_protocol_0(node, update)


def apply_confirmed(node: NodeClient, update: Update, then: NodeClient) -> None:
    """Applies a change of the network, and tells the node that it can still be reached, as `then`."""
    with ThreadPoolExecutor(1) as pool:
        trial = pool.submit(apply, node, update)
        while not wait([trial], timeout=1).done:
            with suppress(Failure):
                # Two logins, since the first may have begun before the change.
                then.ssh.read(paths.UNCONFIRMED)
                then.ssh.run("ctl", "settings", "confirm")
        trial.result()


def rolled_back(name: str, status: DeviceStatus) -> str:
    cause = (status.settings and status.settings.history.taken_back) or "the connection was lost"
    return f"{name}: the settings were rolled back, since {cause}; run `pulumi up` again"


def trust(node: NodeClient) -> None:
    """Has it trust the stack's release key alone. The bundles that it serves are signed again with that key."""
    public = node.keys.release.public
    if node.ssh.read(paths.RELEASE_KEY).strip() == public.encode():
        return
    signatures = {
        entry.url: bundles.sign(node.ssh.read(paths.REPOSITORY / entry.url / names.MANIFEST), node.keys)
        for entry in node.ssh.ask(Catalog, "depot", "list").releases
    }
    apply(node, Update(release_key=ReleaseKey(public=public, signatures=signatures)))
    log.info("%s trusts the new release key", node.name)
