"""Reads `certSANs`, and the `extraArgs` and `files` of the control plane's four programs."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from ipaddress import ip_address

from monok8s.base import schema
from monok8s.base.documents import Record
from monok8s.base.schema import Fault, Invalid
from monok8s.config.rules import featuregates, userfiles
from monok8s.config.rules.userfiles import Text
from monok8s.model import minors
from monok8s.model.versions import Version

FILES = "/etc/kubernetes/files"
# By key, in the order in which they restart.
PROGRAMS = {
    "etcd": "etcd",
    "apiServer": "kube-apiserver",
    "controllerManager": "kube-controller-manager",
    "scheduler": "kube-scheduler",
}
_OWNED = {
    "etcd": """name data-dir wal-dir config-file force-new-cluster discovery* initial-advertise-peer-urls
        initial-cluster* advertise-client-urls listen-client-urls listen-peer-urls *cert-file *key-file *trusted-ca-file
        *client-cert-auth""",
    "apiServer": """advertise-address bind-address secure-port anonymous-auth storage-backend etcd-servers* etcd-prefix
        etcd-cafile etcd-certfile etcd-keyfile client-ca-file tls-cert-file tls-private-key-file kubelet-client-*
        proxy-client-* requestheader-client-ca-file service-account-issuer service-account-*key-file
        service-cluster-ip-range enable-bootstrap-token-auth""",
    "controllerManager": """*kubeconfig *ca-file allocate-node-cidrs cluster-cidr cluster-name cluster-signing-*-file
        node-cidr-mask-size* service-account-private-key-file service-cluster-ip-range leader-elect""",
    "scheduler": "*kubeconfig leader-elect",
}
# A value replaces kubeadm's, whose entries the cluster's safety or its joins depend on.
_KEPT = {
    "enable-admission-plugins": ["NodeRestriction"],
    "authorization-mode": ["Node", "RBAC"],
    "controllers": ["bootstrapsigner", "tokencleaner"],
}


class Component(Record, frozen=True, kw_only=True):
    extra_args: dict[str, str] = {}
    files: dict[str, Text] = {}


def _flag(value: object) -> str:
    name = schema.text(value).strip().removeprefix("--").replace("_", "-")
    return str(schema.matching(r"[a-z][a-z0-9-]{0,99}", "a flag's name", "audit-log-path")(name))


def _value(value: object) -> str:
    if isinstance(value, list):
        return ",".join(schema.list_of(schema.text)(value))
    return schema.text(value).strip()


def _require_usable(key: str, flag: str, value: str) -> None:
    if any(fnmatchcase(flag, pattern) for pattern in _OWNED[key].split()):
        raise Invalid("is monok8s's own", "remove it")
    if flag.startswith("encryption-provider-config"):
        cause = "could not be rolled back once Secrets are encrypted with it"
        raise Invalid(cause, "remove it, and see docs/explanation/encryption.md")
    if flag == "audit-log-path" and value != "-":
        raise Invalid("is a file that would be lost with its container", 'write "-", for the log of the pod')
    if lacking := [entry for entry in _KEPT.get(flag, ()) if entry not in value.split(",")]:
        raise Invalid("leaves out a default that the cluster needs", f"add {','.join(lacking)}")
    # The kubelet expands these in a container's command.
    if "$(" in value or "$$" in value:
        raise Invalid("holds $( or $$, which the kubelet would replace", "put the setting into a file")


def _unusable(key: str, arguments: Mapping[str, str], names: Mapping[str, object]) -> Iterator[Fault]:
    for flag, value in arguments.items():
        try:
            _require_usable(key, flag, value)
            for name in re.findall(rf"{FILES}/([\w.-]+)", value):
                if name not in names:
                    raise Invalid(f"names {name}, which is not in {key}.files", "add it there")
        except Invalid as invalid:
            yield Fault(("extraArgs", flag), invalid.cause, invalid.fix)


def component(key: str) -> schema.Rule:
    name = schema.matching(r"\w[\w.-]{0,99}", "a file's name with no directory", "audit.yaml")
    fields = schema.record({"extraArgs": schema.map_of(_value, _flag), "files": schema.map_of(userfiles.file(), name)})

    def read(value: object) -> dict[str, object]:
        found = {field: item for field, item in fields(value).items() if item}
        if faults := list(_unusable(key, found.get("extraArgs", {}), found.get("files", {}))):
            raise schema.Faults(faults)
        return found

    return read


def _certificate_name(value: object) -> str:
    name = schema.text(value).strip().lower().removesuffix(".")
    try:
        return str(ip_address(name))
    except ValueError:
        label = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
        pattern = rf"(?![0-9.]+$)(?=.{{1,253}}$)(\*\.)?{label}(\.{label})*"
        return str(schema.matching(pattern, "a host name or an address", "k8s.example.com, with no port")(name))


certificate_names = schema.list_of(_certificate_name, 32)


def _gate_faults(text: str, version: Version) -> Iterator[tuple[str, str]]:
    known = featuregates.known(version)
    for name, value in featuregates.of_flag(text).items():
        if any(name in minor.removed_gates.split() for minor in minors.up_to(version)) and name not in known:
            yield f"has the gate {name}, which {version} lacks", "remove it, as Kubernetes has"
        elif known.get(name) not in (None, value):
            yield f"has the gate {name}, which is locked in {version}", "remove it"


def lacking(key: str, given: Component, version: Version) -> Iterator[Fault]:
    """The flags and gates that the version has removed. The node asks the program itself about all others."""
    for flag, value in given.extra_args.items():
        place = (key, "extraArgs", flag)
        if any(f"--{flag}" in minor.removed_flags.get(PROGRAMS[key], "").split() for minor in minors.up_to(version)):
            fix = "remove it, and run `pulumi up` before you raise `version`"
            yield Fault(place, f"is no flag of {PROGRAMS[key]} in {version}", fix)
        elif flag == "feature-gates" and key != "etcd":
            yield from (Fault(place, cause, fix) for cause, fix in _gate_faults(value, version))
