"""The kubelet's configuration and its credential providers."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from monok8s.base import documents, files, schema
from monok8s.base.errors import Failure
from monok8s.base.schema import Fault
from monok8s.cluster import kubeadm
from monok8s.config import rendering, vitals
from monok8s.config.rendering import File
from monok8s.config.rules import featuregates, kubeletfields
from monok8s.config.rules import settings as rules
from monok8s.config.rules.settings import Settings
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Cost, Section
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.nodes import EXTERNAL_LABEL
from monok8s.model.versions import Version
from monok8s.system import services
from monok8s.system.machine import Machine


def _has_approver(config: NodeConfig) -> bool:
    """Whether a monok8s controller is there to approve the kubelet's serving certificate."""
    with suppress(Failure):
        if (membership := kubeadm.membership()) and membership.foreign:
            return False
    return config.enable_node_control and EXTERNAL_LABEL not in config.node_labels


def _files(machine: Machine, settings: Settings) -> list[File]:
    drop_in = rules.kubelet_drop_in(
        settings, rendering.cluster_configuration(), has_approver=_has_approver(machine.config)
    )
    own = File(rendering.DROP_INS / "50-monok8s.conf", drop_in)
    read = [path for path in sorted(rendering.DROP_INS.glob("*")) if path.suffix == ".conf" or path.is_dir()]
    providers = rules.provider_config(settings) if settings.credential_providers else None
    strays = [File(path, None) for path in read if path != own.path]
    return [own, *strays, File(rendering.PROVIDER_CONFIG, providers, 0o600)]


def _lacking_programs(settings: Settings) -> dict[str, str]:
    """A message for each provider that has no program. The kubelet would not start."""
    programs = {p.name: Path(settings.credential_provider_dir, p.name) for p in settings.credential_providers}
    return {
        name: f"the credential provider {path} is no program on the node; bring it with image.overlay or image.packages"
        for name, path in programs.items()
        if not (path.is_file() and os.access(path, os.X_OK))
    }


def require_programs(settings: Settings) -> None:
    if lacking := _lacking_programs(settings):
        raise Failure(". ".join(lacking.values()))


class Kubelet(Section):
    keys = {
        "kubelet": kubeletfields.overlay,
        "credentialProviders": rules.providers,
        "credentialProviderDir": schema.absolute_path,
        "credentialProviderSecrets": rules.secrets,
    }
    follows = ("localDNS",)
    cost, restarts = Cost.SERVICE_RESTART, "the kubelet"

    def validate(self, spec: NodeSpec, version: Version) -> Iterable[Fault]:
        names = [provider.name for provider in spec.settings.credential_providers]
        found = {
            "kubelet": kubeletfields.unusable(spec.settings.kubelet, version),
            "credentialProviderSecrets": rules.strays(spec.settings.credential_provider_secrets, names),
        }
        return [fault._replace(place=(key, *fault.place)) for key in found for fault in found[key]]

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.KUBELET | Watch.POD_DNS

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        require_programs(spec.settings)
        most = spec.settings.kubelet.get("maxPods")
        if most is not None and (view := vitals.view(machine.config.name)) and (count := len(view.running)) > most:
            raise Failure(f"kubelet.maxPods is less than the {count} pods that run here; raise it, or move pods away")

    def usable(self, machine: Machine, spec: NodeSpec) -> tuple[NodeSpec, list[str]]:
        """An upgrade boots with the last release's settings, and this one may lack a feature gate or a program."""
        settings, gates = spec.settings, spec.settings.kubelet.get("featureGates", {})
        if unknown := {fault.place[-1]: fault for fault in featuregates.faults(gates, machine.release.version)}:
            known = {name: on for name, on in gates.items() if name not in unknown}
            settings = replace(settings, kubelet=settings.kubelet | {"featureGates": known})
        lacking = _lacking_programs(settings)
        providers = tuple(provider for provider in settings.credential_providers if provider.name not in lacking)
        causes = [*(f"{f.path('kubelet')} {f.cause}; {f.fix}" for f in unknown.values()), *lacking.values()]
        return replace(spec, settings=replace(settings, credential_providers=providers)), causes

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        if spec.settings.local_dns and not rendering.HANDED_OUT.exists():
            files.write(rendering.HANDED_OUT, documents.encode(spec.settings.local_dns))
        changed = [file.put() for file in _files(machine, spec.settings)]
        new_flags = before.settings.credential_provider_dir != spec.settings.credential_provider_dir
        if (any(changed) or new_flags) and rendering.kubelet_is_started():
            services.restart("kubelet")

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str | None]:
        return map(File.drift, _files(machine, spec.settings))

    def remove(self, machine: Machine) -> None:
        shutil.rmtree(rendering.DROP_INS, ignore_errors=True)
        rendering.PROVIDER_CONFIG.unlink(missing_ok=True)
