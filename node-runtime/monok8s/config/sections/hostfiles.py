"""Files in /etc."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from monok8s.base import paths, schema
from monok8s.base.errors import Failure
from monok8s.base.schema import Fault, Invalid
from monok8s.config.layer import Layer
from monok8s.config.rendering import File
from monok8s.config.rules import userfiles
from monok8s.config.rules.spec import NodeSpec
from monok8s.config.rules.userfiles import Text
from monok8s.config.rules.vitals import Watch
from monok8s.config.section import Section
from monok8s.model.versions import Version
from monok8s.system.machine import Machine

_LAYER = Layer("files")
_FOR_THE_BOOT = "could keep the next boot or login from working, in both slots"
_REFUSED = {
    "ssh pam.d security passwd group gshadow shells nologin nsswitch.conf ld.so.preload ld.so.cache inittab rc.conf "
    "rc.conf.d init.d conf.d runlevels fstab mtab alternatives python3 containerd containers crio crictl.yaml": (
        _FOR_THE_BOOT,
        "bring it with image.overlay, which an upgrade tries first",
    ),
    "kubernetes cni": ("is on the data partition", "use cluster.apiServer.files and the like, or a DaemonSet"),
    "hostname hosts machine-id monok8s": ("is monok8s's own", "remove it"),
    "resolv.conf": ("is monok8s's own", "use cluster.dns and searchDomains"),
    "shadow": ("is monok8s's own", "use consolePasswordHash"),
    "chrony": ("is monok8s's own", "use cluster.ntp"),
    "ssl/certs ssl/cert.pem": ("is monok8s's own", "use host.caCertificates"),
    "sysctl.d sysctl.conf": ("has been read by the time that it would be written", "use host.sysctls"),
    "modules modules-load.d": ("has been read by the time that it would be written", "use host.kernelModules"),
}


def path_in_etc(value: object) -> str:
    text: str = schema.matching(r"/etc(/[\w@+,=:-][\w@+,=:.-]*)+", "a file's path in /etc", "/etc/motd")(value)
    path = PurePosixPath(schema.text(text, 100))
    for names, (cause, fix) in _REFUSED.items():
        for name in names.split():
            if path.is_relative_to(f"/etc/{name}") or path in PurePosixPath("/etc", name).parents:
                raise Invalid(cause, fix)
    return text


def wanted(spec: NodeSpec) -> dict[str, Text]:
    return spec.get("host.files", dict[str, Text], {})


def _on_node(name: str) -> Path:
    return paths.ROOT / path_in_etc(name).lstrip("/")


def _files(spec: NodeSpec) -> list[File]:
    return [File(_on_node(name), text.content, text.permissions) for name, text in wanted(spec).items()]


def _require_place(path: Path) -> None:
    if path.is_dir() and any(path.iterdir()):
        raise Failure(f"{path} of host.files is a directory on the node; name a file in it")
    if path.parent.resolve() != path.parent:
        raise Failure(f"{path} of host.files is behind a link on the node; name it by its real path")


class HostFiles(Section):
    keys = {"host.files": schema.map_of(userfiles.file(with_mode=True), path_in_etc)}

    def validate(self, spec: NodeSpec, version: Version) -> Iterator[Fault]:
        names = wanted(spec)
        for name in names:
            if any(other.startswith(f"{name}/") for other in names):
                yield Fault(("host", "files", name), "is also the directory of another file", "remove one")

    def watches(self, before: NodeSpec, after: NodeSpec) -> Watch:
        return Watch.KUBELET | Watch.NODE_DNS | Watch.POD_DNS

    def check(self, machine: Machine, spec: NodeSpec) -> None:
        for file in _files(spec):
            _require_place(file.path)

    def apply(self, machine: Machine, spec: NodeSpec, before: NodeSpec) -> None:
        # Another release may have a directory there.
        self.check(machine, spec)
        _LAYER.put(_files(spec))

    def drift(self, machine: Machine, spec: NodeSpec) -> Iterable[str | None]:
        return map(File.drift, _files(spec))

    def remove(self, machine: Machine) -> None:
        _LAYER.put([])
