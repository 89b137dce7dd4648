"""Encrypts a running cluster's Secrets, or changes their key. It goes on from whatever state the nodes are in."""

import logging
from collections.abc import Sequence
from enum import StrEnum

from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable
from monok8s.etcd.rules.encryption import Key, Keyring, State
from monok8s_pulumi.device import nodespec
from monok8s_pulumi.device.client import NodeClient

log = logging.getLogger(__name__)


class Outcome(StrEnum):
    ENCRYPTED = "Secrets are encrypted at rest"
    USERS = "Secrets have an EncryptionConfiguration of yours, which monok8s leaves alone"
    NOT_YET = "Secrets will be encrypted once every control plane has been upgraded"


def _call(node: NodeClient, task: str, request: Keyring | None = None) -> None:
    """A node that has lost its power is waited for."""

    def call() -> None:
        nodespec.settled(node)
        node.ssh.run("ctl", "encryption", task, request=request, relay=True)

    once_reachable(call)


def _require_all_members(nodes: Sequence[NodeClient]) -> None:
    names = {node.name for node in nodes}
    if others := [member.name or member.address for member in nodes[0].etcd_members() if member.name not in names]:
        raise Failure(f"{others[0]} is a control plane too, and would lack the key; list it as a device, or remove it")


def _change(states: dict[NodeClient, State], keys: set[Key]) -> None:
    nodes, newest = list(states), max(keys, key=lambda key: (key.number, key.name))
    _require_all_members(nodes)
    for node, state in states.items():
        _call(node, "store", Keyring.of(keys, state.keyring.writes if state.keyring and state.in_use else None))
    _call(nodes[0], "announce")
    for node in nodes:
        _call(node, "load")
    _require_all_members(nodes)
    for node in nodes:
        _call(node, "store", Keyring.of(keys, newest))
        _call(node, "load")
    _call(nodes[0], "rewrite")
    for node in nodes:
        _call(node, "clear")
    # The first is last, so that no state counts as finished before the cluster has been told.
    for node in nodes[1:]:
        _call(node, "store", Keyring(writes=newest, finished=True))
    _call(nodes[0], "store", Keyring(writes=newest))
    _call(nodes[0], "announce")
    _call(nodes[0], "store", Keyring(writes=newest, finished=True))


def ensure(nodes: Sequence[NodeClient], *, rotate: bool = False) -> Outcome:
    """`nodes` are all the control planes. A rotation that was cut short is finished in place of a new one."""
    for status in map(nodespec.settled, nodes):
        if not status.protocol or (status.hop and status.hop.is_open):
            return Outcome.NOT_YET
    states = {node: node.ssh.ask(State, "encryption", "show") for node in nodes}
    if any(state.is_users for state in states.values()):
        return Outcome.USERS
    keys = {key for state in states.values() if state.keyring for key in state.keyring.keys}
    finished = len(keys) == 1 and all(state.finished for state in states.values())
    if not keys or (finished and rotate):
        _change(states, keys | {Key.after(keys)})
    elif not finished:
        _change(states, keys)
    return Outcome.ENCRYPTED
