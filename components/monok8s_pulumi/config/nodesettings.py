"""The keys of the nodes' settings. Their rules are the node's own, so that a stack and `ctl` refuse the same."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Meta

from monok8s.base import documents, schema
from monok8s.base.errors import Failure
from monok8s.base.schema import child_path
from monok8s.config import userfiles
from monok8s.config.rules import kubeletfields, settings
from monok8s.config.rules.settings import Object, Settings
from monok8s.config.rules.spec import at
from monok8s.config.sections import SECTIONS
from monok8s.config.sections import faults as node_faults
from monok8s.config.sections.controlplane import ControlPlane
from monok8s_pulumi.config.mistakes import Mistake

SECRET_KEYS = {
    "credentialProviderSecrets": "Variables for the [credential providers](node-settings.md#credential-providers), "
    "by provider.",
    "registryCredentials": "A `username` and a `password` for each [registry](host-settings.md#registries).",
    "proxyCredentials": "A `username` and a `password` for the [proxy](host-settings.md#proxy).",
    "backupCredentials": "An `accessKeyId` and a `secretAccessKey` for `cluster.backupStorage`.",
}
_SET_WITH = {
    "credentialProviderSecrets": "--path credentialProviderSecrets.PROVIDER.VARIABLE",
    # A path cannot hold the colon before a port.
    "registryCredentials": "registryCredentials < FILE",
    "proxyCredentials": "--path proxyCredentials.password",
    "backupCredentials": "--path backupCredentials.secretAccessKey",
}
_OF_ANY_NODE = ("host", "registries", "proxy", "searchDomains", "links", "volumes")
OF_A_CONTROL_PLANE = (*ControlPlane.keys, "kubeProxy", "backupStorage")


def _rule(key: str) -> schema.Rule:
    (rule,) = (rule for section in SECTIONS if (rule := section.keys.get(key)))
    return rule


def read_by_node(key: str, type_name: str) -> Meta:
    """Has a field read by the rule of the section that owns the key."""
    return Meta(extra={"whole": _rule(key), "type_name": type_name})


def mistakes(path: str, faults: Iterable[schema.Fault]) -> list[Mistake]:
    return [Mistake(fault.path(path), fault.cause, fault.fix) for fault in faults]


def read_secrets(key: str, text: str) -> Object:
    """Reads the secrets from an object of the stack's file, or from YAML that was set as one secret."""
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        try:
            given = documents.from_yaml(text.encode(), "the value", typed=False)
        except Failure:
            raise schema.Invalid("is not YAML or JSON", f"run `pulumi config set --secret {_SET_WITH[key]}`") from None
    return dict(_rule(key)(given)) if given else {}


def _set(values: Mapping[str, Any], keys: Iterable[str]) -> Object:
    found = {key: values[key] for key in keys if values.get(key)}
    found["host"] = {name: value for name, value in found.get("host", {}).items() if value}
    return {key: value for key, value in found.items() if value}


def of_node(cluster: Mapping[str, Any], device: Mapping[str, Any]) -> Object:
    """The settings of a device's host and control plane, with the content of the files that they name."""
    keys = (*_OF_ANY_NODE, *(OF_A_CONTROL_PLANE if device.get("role") == "control-plane" else ()))
    # Each is read before the merge, which could otherwise give one file both a path and a content.
    own = settings.merged(*(userfiles.inlined(_set(values, keys), Path()) for values in (cluster, device)))
    return userfiles.inlined(own, Path())


def _is_read(values: Mapping[str, Any]) -> bool:
    """False if one of the keys has a mistake."""
    return bool(values) and None not in (
        *(values.get(key, {}) for key in _OF_ANY_NODE),
        *(values.get("host") or {}).values(),
    )


def _of_nodes(stack: Mapping[str, Any], sections: Mapping[str, Any]) -> Iterator[Mistake]:
    """The same mistake may come once for each device."""
    sound = {}
    for path, values in sections.items():
        try:
            of_node({}, {**values, "role": "control-plane"})
            sound[path] = _is_read(values)
        except schema.Faults as found:
            yield from mistakes(path, found.faults)
    for path, device in sections.items():
        if path == "cluster" or not (stack["version"] and sound.get("cluster") and sound.get(path)):
            continue
        try:
            faults = node_faults(msgspec.convert(of_node(stack["cluster"], device), Settings), stack["version"])
        except schema.Faults as found:
            faults = found.faults
        for fault in faults:
            is_own = at(_set(device, _OF_ANY_NODE), ".".join(map(str, fault.place[:2])))
            yield from mistakes(path if is_own else "cluster", [fault])


def _of_secrets(key: str, text: str, sections: Mapping[str, Any]) -> Iterator[Mistake]:
    try:
        given = read_secrets(key, text)
    except schema.Faults as found:
        yield from mistakes(key, found.faults)
        return
    if key == "credentialProviderSecrets" and (providers := sections["cluster"].get("credentialProviders")) is not None:
        yield from mistakes(key, settings.strays(given, [provider["name"] for provider in providers]))
    if key == "proxyCredentials" and given and all(values.get("proxy") == {} for values in sections.values()):
        yield Mistake(key, "is of no use without a proxy", "set cluster.proxy, or remove it")


def _of_cluster(cluster: Mapping[str, Any], *, has_login: bool) -> Iterator[Mistake]:
    if cluster.get("backupStorage") and not has_login:
        fix = f"run `pulumi config set --secret {_SET_WITH['backupCredentials']}`, and likewise for accessKeyId"
        yield Mistake("backupCredentials", "is missing, which cluster.backupStorage needs", fix)
    if cluster.get("backupStorage") == {} and has_login:
        yield Mistake("backupCredentials", "is of no use without storage", "set cluster.backupStorage, or remove it")
    if (cluster.get("kubeProxy") or {}).get("enabled") is False and cluster.get("cni") not in (None, "none"):
        fix = "remove it, unless `cluster.cni` is none and your pod network does kube-proxy's work"
        yield Mistake("cluster.kubeProxy.enabled", f"would leave Services dead with `cni: {cluster['cni']}`", fix)


def check(stack: Mapping[str, Any], raw: Mapping[str, str], secret: Collection[str] | None) -> Iterator[Mistake]:
    """Finds mistakes between keys. It skips each value that is None, whose own mistake is already reported."""
    devices = {child_path("devices", name): device or {} for name, device in (stack["devices"] or {}).items()}
    sections = {"cluster": stack["cluster"] or {}} | devices
    for path, section in sections.items():
        if stack["version"]:
            yield from mistakes(
                f"{path}.kubelet", kubeletfields.unusable(section.get("kubelet") or {}, stack["version"])
            )
    yield from dict.fromkeys(_of_nodes(stack, sections))
    yield from _of_cluster(sections["cluster"], has_login="backupCredentials" in raw)
    for key in (key for key in SECRET_KEYS if key in raw):
        if secret is not None and key not in secret:
            fix = f"remove it, and run `pulumi config set --secret {_SET_WITH[key]}`"
            yield Mistake(key, "is not marked secret, so the stack's file holds it in the clear", fix)
        yield from _of_secrets(key, raw[key], sections)
