"""The copy of a stack's keys that `pulumi destroy` leaves, since the devices go on running.

The copy is a Pulumi configuration file. So the stack's own secrets provider encrypts it, whichever that is.
"""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from monok8s.base import documents, files
from monok8s.base.errors import Failure
from monok8s.base.process import CommandFailure, run
from monok8s_pulumi.workstation import project
from monok8s_pulumi.workstation.keys import StackKeys

_KEY = "monok8s:keys"
# The fields of a secrets provider in the state, and their names in a configuration file.
_PROVIDER_FIELDS = {"salt": "encryptionsalt", "url": "secretsprovider", "encryptedkey": "encryptedkey"}


def _state_directory() -> Path:
    default = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "monok8s")
    return Path(os.environ.get("MONOK8S_STATE") or default).absolute()


class KeptKeys(NamedTuple):
    """The copies for one project's stacks. A stack is named as `pulumi stack ls` lists it."""

    project_directory: Path

    def _pulumi(self, *arguments: str, stdin: bytes = b"") -> str:
        try:
            return run("pulumi", *arguments, f"--cwd={self.project_directory}", "--non-interactive", stdin=stdin)
        except CommandFailure as failure:
            raise Failure(failure.output.removeprefix("error: ")) from None

    @property
    def _directory(self) -> Path:
        return _state_directory() / "kept-keys" / project.name(self.project_directory / "Pulumi.yaml")

    def _file(self, stack: str) -> Path:
        """The copy's path. It names the backend, except our local one, which may move along with the copies."""
        backend = str(json.loads(self._pulumi("whoami", "--json"))["url"])
        own = backend == f"file://{_state_directory()}"
        place = "" if own else "@" + hashlib.sha256(backend.encode()).hexdigest()[:8]
        return self._directory / f"{stack.replace('/', '+')}{place}.yaml"

    def _listed(self, organization: str, stack: str) -> list[str]:
        """Every stack, the named one first. The CLI leaves out the default organization."""
        names = [str(row["name"]) for row in json.loads(self._pulumi("stack", "ls", "--json"))]
        return sorted(names, key=lambda name: (name != f"{organization}/{stack}", name != stack))

    def _decrypt(self, file: Path, stack: str) -> StackKeys:
        text = self._pulumi("config", "get", _KEY, f"--config-file={file}", f"--stack={stack}")
        return documents.decode(text, StackKeys, "the value")

    def find(self, stack: str, organization: str = "") -> StackKeys | None:
        if not self._directory.exists():
            return None
        if organization:
            stack = self._listed(organization, stack)[0]
        if not (file := self._file(stack)).exists():
            return None
        try:
            return self._decrypt(file, stack)
        except Failure as failure:
            raise Failure(
                f"{file} holds the keys that the stack {stack} had when it was destroyed, and cannot be read: "
                f"{failure}. Set PULUMI_CONFIG_PASSPHRASE to the passphrase of that time, or run `monok8s keys "
                "import`. To start with new keys, which no device of that fleet accepts, move the file away"
            ) from None

    def _holder(self, keys: StackKeys, organization: str, stack: str) -> tuple[str, dict[str, Any]]:
        """The stack that holds the keys, with its secrets provider. It may have been renamed since its last update."""
        for name in self._listed(organization, stack):
            if keys.stack_id in (state := self._pulumi("stack", "export", f"--stack={name}")):
                return name, json.loads(state)["deployment"]["secrets_providers"]
        raise Failure("no stack of this project holds them")

    def keep(self, keys: StackKeys, organization: str, stack: str) -> Path:
        """Writes the encrypted copy, checks that it decrypts, and returns its path."""
        stack, provider = self._holder(keys, organization, stack)
        state = provider.get("state", {}) if provider["type"] != "service" else {}
        head = {name: state[field] for field, name in _PROVIDER_FIELDS.items() if field in state}
        with tempfile.TemporaryDirectory() as scratch:
            made = Path(scratch, "keys.yaml")
            made.write_text(yaml.safe_dump(head | {"config": {}}))
            options = (f"--config-file={made}", f"--stack={stack}")
            self._pulumi("config", "set", "--secret", _KEY, *options, stdin=documents.encode(keys))
            if self._decrypt(made, stack) != keys:
                raise Failure("the copy differs from them")
            file = self._file(stack)
            # The copy by id survives when a later fleet of the same stack overwrites the other.
            for target in (self._directory / "by-id" / f"{keys.stack_id}.yaml", file):
                files.write(target, made.read_bytes(), 0o600)
        return file
