"""How the container runtime pulls images: registries, their logins, the proxy, and the CAs that the host trusts."""

from collections.abc import Iterable, Iterator

from monok8s.base import paths, schema
from monok8s.base.schema import Fault
from monok8s.config.layer import Layer
from monok8s.config.rendering import File
from monok8s.config.rules import pulls, userfiles
from monok8s.config.rules.pulls import Login, Proxy, Registry
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.userfiles import Text
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Cost, Section
from monok8s.model.flavor import Flavor
from monok8s.model.versions import Version
from monok8s.runtime import runtimes
from monok8s.system import services
from monok8s.system.machine import Machine

_LAYER = Layer("pulls")
_BUNDLE = "etc/ssl/certs/ca-certificates.crt"


def _files(machine: Machine, spec: NodeSpec) -> list[File]:
    flavor = machine.release.flavor
    render = pulls.crio_files if flavor is Flavor.ALPINE else pulls.containerd_files
    texts = render(
        spec.get("registries", dict[str, Registry], {}), spec.get("registryCredentials", dict[str, Login], {})
    )
    found = [File(paths.ROOT / name.lstrip("/"), text, 0o600) for name, text in texts.items()]
    if (proxy := spec.get("proxy", Proxy, Proxy())) != Proxy():
        path = paths.ROOT / "etc/conf.d" / flavor.runtime
        exports = pulls.proxy_exports(proxy, spec.get("proxyCredentials", Login, None), machine.config)
        found.append(File(path, f"{_LAYER.original(path)}\n{exports}", 0o600))
    if added := spec.get("host.caCertificates", list[Text], []):
        path = paths.ROOT / _BUNDLE
        found.append(File(path, "\n".join([_LAYER.original(path), *(text.content for text in added)])))
    return found


def _put(machine: Machine, wanted: list[File]) -> None:
    runtime = runtimes.of(machine.release)
    # It reads its variables, its logins and the host's CAs only as it starts. Containers outlive it.
    if _LAYER.put(wanted) and services.is_started(runtime.SERVICE):
        services.restart(runtime.SERVICE)
        runtime.start()


class Pulls(Section):
    keys = {
        "registries": pulls.registries,
        "registryCredentials": pulls.logins,
        "proxy": pulls.proxy,
        "proxyCredentials": pulls.login,
        "host.caCertificates": schema.list_of(userfiles.certificate, 32),
    }
    cost, restarts = Cost.SERVICE_RESTART, "the container runtime, and no pod"

    def validate(self, spec: NodeSpec, version: Version) -> Iterator[Fault]:
        proxy = spec.get("proxy", Proxy, Proxy())
        if not (proxy.http or proxy.https):
            for key in (key for key in ("proxy", "proxyCredentials") if key in spec.values):
                yield Fault((key,), "is of no use without a proxy's URL", "set proxy.http or proxy.https")

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.KUBELET

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        _put(machine, _files(machine, spec))

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str | None]:
        return map(File.drift, _files(machine, spec))

    def remove(self, machine: Machine) -> None:
        _put(machine, [])
