"""The key that releases must be signed with."""

import re

from msgspec.structs import replace

from monok8s.base import files, paths
from monok8s.base.errors import Failure
from monok8s.config.rules.spec import NodeSpec, ReleaseKey
from monok8s.config.section import Section
from monok8s.model import names
from monok8s.release import repository
from monok8s.system.machine import Machine


class TrustedKey(Section):
    keys = {"releaseKey": None}
    has_trial = False

    def load(self, spec: NodeSpec) -> NodeSpec:
        public = paths.RELEASE_KEY.read_text(errors="replace").strip()
        return replace(spec, release_key=ReleaseKey(public=public))

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        if not re.fullmatch(r"[a-z][\w@.-]+ [A-Za-z0-9+/]+=*( .*)?", spec.release_key.public):
            raise Failure("the release key is not an OpenSSH public key; give it as one line of a .pub file")

    def store(self, machine: Machine, spec: NodeSpec) -> None:
        """The key comes last, so that a change that was cut short is sent again."""
        for entry in repository.catalog(paths.REPOSITORY).releases:
            if signature := spec.release_key.signatures.get(entry.url):
                files.write(paths.REPOSITORY / entry.url / names.SIGNATURE, signature)
        files.write(paths.RELEASE_KEY, f"{spec.release_key.public}\n")
