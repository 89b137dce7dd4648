"""The SSH keys that may log in. The first key in the file is the stack's own, and always stays."""

from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.section import Section
from monok8s.system.machine import Machine


def _stored() -> list[str]:
    lines = paths.AUTHORIZED_KEYS.read_text(errors="replace").splitlines()
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


class AuthorizedKeys(Section):
    keys = {"authorizedKeys": None}
    has_trial = False

    def load(self, spec: NodeSpec) -> NodeSpec:
        return replace(spec, profile=replace(spec.profile, authorized_keys=tuple(_stored()[1:])))

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        if not _stored():
            raise Failure(f"{paths.AUTHORIZED_KEYS} has lost the stack's key; run `ctl repair` on the node")

    def store(self, machine: Machine, spec: NodeSpec) -> None:
        keys = (_stored()[0], *spec.profile.authorized_keys)
        files.write(paths.AUTHORIZED_KEYS, "".join(f"{key}\n" for key in keys), 0o600)
