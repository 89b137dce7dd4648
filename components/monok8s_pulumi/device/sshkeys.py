"""Gives a device the stack's present SSH keys, in place of any earlier ones."""

import logging

from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable, retry
from monok8s.install.rules.install import NewKeys
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.device.ssh import Stranger

log = logging.getLogger(__name__)
# How many rotations a device may have missed. sshd ends a connection that has offered six wrong keys.
_DEPTH = 3


def reach(node: NodeClient) -> NodeClient:
    """With whichever keys it takes. An interrupted change may have left it a key of each set."""
    either = NodeClient(node.keys, node.host, or_installer=node.ssh.or_installer, or_keys=node.keys.former[:_DEPTH])
    try:
        either.status()
    except Stranger:
        neither = "neither this stack's SSH keys nor its earlier ones"
        raise Stranger(f"{node.name} at {node.host.address} takes {neither}") from None
    return either


def replace_on(node: NodeClient) -> None:
    keys, old = node.keys, once_reachable(lambda: reach(node), timeout=60)
    old.ssh.run("ctl", "keys", "allow", request=keys.access.public)
    dropped = tuple(former.access.public for former in keys.former)
    request = NewKeys(
        authorized_key=keys.access.public,
        host_key=keys.host(node.name).private,
        dropped=dropped,
        encryption=keys.encryption(node.name) if old.status().encrypted else None,
    )
    hosts = (replace(keys, host_seed=former.host_seed) for former in old.ssh.or_keys)
    with_new_key = NodeClient(keys, node.host, or_keys=hosts)
    with_new_key.ssh.run("ctl", "keys", "switch", request=request, relay=True)
    retry(lambda: once_reachable(node.status, timeout=60), Stranger, timeout=10)
    log.info("%s has the new SSH keys", node.name)


def unlock(node: NodeClient) -> None:
    """Sends every recovery key that it may have, since it may have missed a rotation."""
    reached = reach(node.or_installer())
    if not (status := reached.status()).locked:
        system = "its installer or its rescue system" if status.installer else "with its data open"
        raise Failure(f"{node.name} waits for no key: it runs {system}")
    keys = [each.recovery(node.name) for each in (node.keys, *node.keys.former)]
    reached.ssh.run("ctl", "data", "unlock", request=keys, relay=True)
