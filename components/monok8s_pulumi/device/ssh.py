"""OpenSSH to one device, with its host key pinned and nothing taken from the user's own settings."""

import logging
import shlex
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from monok8s.base import documents
from monok8s.base.documents import Record
from monok8s.base.errors import Failure, Unreachable
from monok8s.base.process import feed
from monok8s_pulumi.workstation import routes, sshagent
from monok8s_pulumi.workstation.keys import StackKeys

log = logging.getLogger(__name__)
T = TypeVar("T")
_SSH_FAILED = 255
_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "HostKeyAlias=device",
    "GlobalKnownHostsFile=/dev/null",
    "UpdateHostKeys=no",
    "IdentitiesOnly=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=12",
    "LogLevel=ERROR",
)


class Host(Record, frozen=True, kw_only=True):
    name: str
    address: str
    port: int = 22


class Stranger(Failure):
    """Something answers at the address, and it is not this stack's."""


class Connection(NamedTuple):
    keys: StackKeys
    host: Host
    # One medium serves every device of a stack, so its key is trusted only where an installer is expected.
    or_installer: bool = False
    # Other keys that it may have. One connection tries them all, since an sshd may shut out an address that fails.
    or_keys: tuple[StackKeys, ...] = ()

    @contextmanager
    def _ssh(self, *command: str) -> Iterator[list[str]]:
        sets = (self.keys, *self.or_keys)
        trusted = [keys.host(self.host.name) for keys in sets]
        if self.or_installer:
            trusted += [key for keys in sets for key in (keys.installer, keys.rescue(self.host.name))]
        with sshagent.serving(*dict.fromkeys(keys.access_seed for keys in sets)) as agent:
            known_hosts = agent.directory / "known_hosts"
            known_hosts.write_text("".join(f"device {key.public}\n" for key in trusted))
            own = (
                f"UserKnownHostsFile={known_hosts}",
                f"IdentityAgent={agent.socket}",
                *(f"IdentityFile={file}" for file in agent.public_keys),
                *routes.ssh_options(self.host.address),
            )
            options = [f"-o{option}" for option in (*_OPTIONS, *own)]
            yield ["ssh", "-Fnone", f"-p{self.host.port}", *options, f"root@{self.host.address}", *command]

    def interactive(self, command: list[str]) -> int:
        """One word is a line for the shell; several are a program and its arguments."""
        with self._ssh(*(command if len(command) < 2 else [shlex.join(command)])) as ssh:
            return subprocess.run(ssh, check=False).returncode

    def run(self, *command: str, request: object = None, then: Iterable[bytes] = (), relay: bool = False) -> bytes:
        """Sends the request as one line, and `then` behind it. `relay` logs what the device reports as it comes."""

        def sent() -> Iterator[bytes]:
            if request is not None:
                yield documents.encode(request) + b"\n"
            yield from then

        pipe, last = subprocess.PIPE, deque[str](maxlen=25)
        with (
            self._ssh(shlex.join(command)) as ssh,
            subprocess.Popen(ssh, stdin=pipe, stdout=pipe, stderr=pipe) as process,
            ThreadPoolExecutor(2) as pool,
        ):
            assert process.stdin and process.stdout and process.stderr
            feeding, reading = pool.submit(feed, sent(), process.stdin), pool.submit(process.stdout.read)
            for raw in process.stderr:
                last.append(raw.decode(errors="replace").rstrip())
                if relay and not any(line.startswith("ctl: ") for line in last):
                    log.info("%s: %s", self.host.name, last[-1])
            feeding.result()
        if process.returncode:
            raise self._failure(process.returncode, "\n".join(last))
        return reading.result()

    def _failure(self, status: int, said: str) -> Failure:
        name, address = self.host.name, self.host.address
        if status != _SSH_FAILED:
            return Failure(f"{name}: {said.rpartition('ctl: ')[2]}")
        if any(keys.rescue(name).fingerprint in said for keys in (self.keys, *self.or_keys)):
            return Unreachable(f"{name} has not opened its encrypted data; if it stays so, run `monok8s unlock {name}`")
        if "Host key verification failed" in said or "no matching host key" in said:
            return Stranger(f"{address} answers with an SSH host key that is not the one of this stack's {name}")
        if "Permission denied" in said:
            return Stranger(f"{name} at {address} does not accept this stack's SSH key")
        return Unreachable(f"{name} does not answer at {address}: {said.strip().rpartition(': ')[2]}")

    def ask(self, kind: type[T], *command: str, request: object = None, then: Iterable[bytes] = ()) -> T:
        answer = self.run("ctl", *command, request=request, then=then)
        return documents.decode(answer, kind, f"the answer of {self.host.name}")

    def read(self, file: Path) -> bytes:
        return self.run("cat", str(file))
