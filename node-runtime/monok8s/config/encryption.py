"""One control plane's steps in a change of the key that encrypts Secrets. Each can be cut short and run again.

The workstation orders them, since no server may write with a key that another one lacks.
"""

import base64
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import yaml

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.base.retry import wait
from monok8s.cluster import encryptionkey, kubeadm
from monok8s.cluster.rules import restore
from monok8s.config import nodespec, staticpods
from monok8s.etcd import client as etcd
from monok8s.etcd import defrag, wal
from monok8s.etcd.rules import encryption as rules
from monok8s.etcd.rules import quorum
from monok8s.etcd.rules.controlplane_files import ENCRYPTION_FLAG
from monok8s.etcd.rules.encryption import Key, Keyring, State
from monok8s.kube.api import Api, Listing
from monok8s.kube.rules import staticpod
from monok8s.system.machine import Machine

log = logging.getLogger(__name__)
_SERVER = "kube-apiserver"
# A Secret may have 1 MiB.
_PAGE = 20


def state() -> State:
    flag = staticpod.flags(staticpods.manifest(_SERVER)).get(ENCRYPTION_FLAG)
    keyring = rules.parse(paths.ENCRYPTION.read_bytes()) if paths.ENCRYPTION.exists() else None
    if flag and not (flag == rules.FILE and keyring):
        return State(is_users=True)
    return State(keyring=keyring, in_use=bool(flag), loaded=bool(flag) and not paths.ENCRYPTION_UNLOADED.exists())


def with_cluster(own: State) -> State:
    """Also counts a user's flag that is in kubeadm-config, and not yet in the manifest."""
    flag = None if own.finished else restore.encryption_flag(kubeadm.live_configuration())
    return own if flag in (None, rules.FILE) else State(is_users=True)


@contextmanager
def _alone() -> Iterator[State]:
    with nodespec.undisturbed():
        if not paths.BOOTSTRAPPED.exists():
            raise Failure("the node has not finished its boot; see `monok8s status`")
        if (own := state()).is_users:
            raise Failure("its API server has an EncryptionConfiguration of yours, which monok8s leaves alone")
        yield own


def store(keyring: Keyring) -> None:
    with _alone() as own:
        if not (own.keyring and own.keyring.covers(keyring)):
            log.info("storing the keys, to %s Secrets", "encrypt" if keyring.writes else "read")
            paths.ENCRYPTION_UNLOADED.touch()
        files.write(paths.ENCRYPTION, keyring.text(), 0o600)


def announce(machine: Machine) -> None:
    """Has upgrades, joins and restores use the keys. Every control plane must have the file."""

    def upload() -> None:
        encryptionkey.publish()
        cluster = kubeadm.live_configuration()
        if (changed := restore.with_encryption(cluster, rules.FILE)) != cluster:
            log.info("adding the keys to kubeadm-config")
            kubeadm.upload_configuration(machine, changed)

    with _alone():
        wait(upload, 60, interval=2)


def _add_flag() -> None:
    pod = staticpod.with_flags(staticpods.manifest(_SERVER), {ENCRYPTION_FLAG: rules.FILE})
    files.write(paths.MANIFESTS / f"{_SERVER}.yaml", yaml.safe_dump(pod, width=1 << 16), 0o600)


def load(machine: Machine) -> None:
    """Restarts the API server, unless it already runs with the stored keys."""
    with _alone() as own:
        if not own.keyring:
            raise Failure("it has not been given the keys; run this again")
        if not own.loaded:
            quorum.require_quorum_without(quorum.voters(etcd.members()), machine.config.name)
            paths.ENCRYPTION_UNLOADED.touch()
            staticpods.restart(machine, _SERVER, (lambda: None) if own.in_use else _add_flag, on_trial=False)
            paths.ENCRYPTION_UNLOADED.unlink()


def _writer() -> Key:
    if not ((own := state()).loaded and own.keyring and own.keyring.writes):
        raise Failure("its API server does not encrypt Secrets yet; run this again")
    return own.keyring.writes


def _stale(key: Key) -> Iterator[str]:
    """The namespace and name of each Secret that etcd holds in another form."""
    start, end = rules.SECRETS.decode(), rules.SECRETS[:-1].decode() + "0"
    while True:
        page = json.loads(etcd.etcdctl("get", start, end, f"--limit={_PAGE}", "--write-out=json", timeout=60))
        for entry in page.get("kvs", ()):
            path = base64.b64decode(entry["key"]).decode()
            if not base64.b64decode(entry["value"]).startswith(key.prefix):
                yield path.removeprefix(rules.SECRETS.decode())
            # No name has a space, which sorts before all that one can have.
            start = f"{path} "
        if not page.get("more"):
            return


def _touch(api: Api, secret: str) -> str | None:
    namespace, _, name = secret.partition("/")
    secrets = Listing(f"/api/v1/namespaces/{namespace}/secrets")
    try:
        # The server stores an unchanged object again if it has read it with another key than its first.
        if api.get(secrets, name):
            api.patch(secrets.of(name), {})
    except Failure as failure:
        return f"the Secret {secret} cannot be written again: {failure}"
    return None


def rewrite() -> None:
    key, api = _writer(), Api.of_file(paths.ADMIN_CONF)
    log.info("encrypting %d Secrets", len(stale := list(_stale(key))))
    for secret in stale:
        wait(partial(_touch, api, secret), 60, interval=2, quiet=True)
    if left := next(_stale(key), None):
        raise Failure(f"the Secret {left} is stored without the key; see that every control plane is in `devices`")


def clear(machine: Machine) -> None:
    """Removes the Secrets' earlier values from this member's database and log."""
    key = _writer()
    defrag.run(machine.config.name)
    wal.remove(rules.stale_writes(key))
