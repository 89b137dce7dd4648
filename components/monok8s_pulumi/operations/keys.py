"""`monok8s keys`: a copy of the keys is what takes a fleet back after its state is lost."""

import logging
import sys
from pathlib import Path

from msgspec.structs import replace

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s_pulumi.device import nodespec, sshkeys
from monok8s_pulumi.device.client import NodeClient
from monok8s_pulumi.operations import seed
from monok8s_pulumi.operations.stack import Stack
from monok8s_pulumi.workstation import secureboot
from monok8s_pulumi.workstation.keys import MAX_SIZE, StackKeys, parse

log = logging.getLogger(__name__)


def new(file: Path) -> None:
    if file.exists() or file.is_symlink():
        raise Failure(f"{file} exists, and may hold the only keys to a fleet; use it, or choose another name")
    files.write(file, documents.encode(StackKeys.generate()) + b"\n", 0o600)
    log.info("wrote %s. Whoever holds it is root on every device, and nothing else can upgrade them: back it up", file)


def _newest(stack: Stack) -> StackKeys:
    """Keys that wait in the configuration for `pulumi up` also open the devices that have the state's."""
    return seed.current_keys(stack) or stack.keys


def export(stack: Stack, file: str) -> None:
    content = documents.encode(_newest(stack)) + b"\n"
    if file == "-":
        sys.stdout.buffer.write(content)
        return
    path = Path(file)
    if path.exists() and not path.is_file():
        raise Failure(f"{path} is not an ordinary file; name one, or none for standard output")
    if path.exists() and path.read_bytes() not in (content, b""):
        raise Failure(f"{path} holds something else, perhaps another stack's keys; choose another name")
    files.write_chunks(path, [content], 0o600)
    log.info("wrote %s. Whoever holds it is root on every device: keep it safe, and away from the state", path)


def _ssh_keys(keys: StackKeys) -> tuple[str, bytes, bytes]:
    return keys.stack_id, keys.access_seed, keys.host_seed


def import_(stack: Stack, file: str) -> None:
    with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
        keys = parse(stream.read(MAX_SIZE + 1), "standard input" if file == "-" else file)
    if stack.devices and _ssh_keys(stack.keys) not in map(_ssh_keys, (keys, *keys.former)):
        raise Failure(
            f"the stack {stack.name} has flashed {', '.join(stack.devices)} with other keys, and would be locked out "
            "of them; import into a new stack"
        )
    if stack.devices and stack.keys.secure_boot and stack.keys.secure_boot != keys.secure_boot:
        raise Failure(f"these keys lack the Secure Boot key of the stack {stack.name}; import a later export")
    stack.pulumi("config", "set", "--secret", "keys", stdin=documents.encode(keys))
    log.info("the keys of %s are in the stack's configuration, encrypted; run `pulumi up`", keys.stack_id)


def _can_replace_ssh_keys(stack: Stack) -> bool:
    """A device that missed the change could not be reached for the upgrade that it needs."""
    nodes = [sshkeys.reach(stack.client(name)) for name in stack.devices]
    if old := [node.name for node in nodes if not node.protocol]:
        log.warning("warning: %s runs an older release, so the SSH keys stay; upgrade it, and run this again", old[0])
    return not old


def rotate(stack: Stack) -> StackKeys:
    """Makes the new keys. Nothing has them yet."""
    if _can_replace_ssh_keys(stack):
        return _newest(stack).rotated()
    return replace(_newest(stack), release_seed=StackKeys.generate().release_seed)


def with_secure_boot(held: StackKeys, certificate: Path) -> StackKeys:
    """Writes the certificate, for a new key unless the stack has one."""
    own = held.secure_boot or secureboot.generate(held.stack_id)
    if certificate.exists() and not (certificate.is_file() and files.head(certificate, MAX_SIZE) == own.certificate):
        raise Failure(f"{certificate} holds something else; choose another name")
    files.write(certificate, own.certificate)
    log.info("wrote the certificate to %s. Only a device that is flashed from now on is signed for it", certificate)
    return replace(held, secure_boot=own)


def configure(stack: Stack, keys: StackKeys) -> None:
    stack.pulumi("config", "set", "--secret", "keys", stdin=documents.encode(keys))
    log.info("new keys are in the stack's configuration. Export them again, and run `pulumi up`")


def save(file: Path, keys: StackKeys) -> None:
    files.write(file, documents.encode(keys) + b"\n", 0o600)
    log.info("%s has new keys; back it up again", file)


def replace_file(stack: Stack, file: Path, keys: StackKeys) -> None:
    """For a fleet with no stack. The file comes first, and also opens each device that still has the earlier keys."""
    hosts = [device.host for device in stack.devices.values()]
    save(file, keys)
    for node in (NodeClient(keys, host) for host in hosts):
        if keys.access_seed != stack.keys.access_seed:
            sshkeys.replace_on(node)
        nodespec.trust(node)
