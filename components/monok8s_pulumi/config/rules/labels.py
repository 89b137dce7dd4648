"""Rules for a Node's labels and taints. Each returns the normal spelling or raises Invalid."""

import re

from monok8s.base.schema import Invalid, quoted
from monok8s_pulumi.config.rules.network import is_domain

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_NAME_FORM = "up to 63 letters, digits and inner '-', '_' or '.'"
_EFFECTS = {effect.lower(): effect for effect in ("NoSchedule", "PreferNoSchedule", "NoExecute")}

# A kubelet that is given any other label of Kubernetes' own does not start.
_KUBELET_DOMAINS = ("kubelet.kubernetes.io", "node.kubernetes.io")
_KUBELET_LABELS = {
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
}


def label_key(text: str) -> str:
    _check_key(text)
    if _is_under(text, "monok8s.io"):
        raise Invalid("monok8s sets the labels under monok8s.io itself", "use a prefix of your own, or none")
    kubelet_may_set = text in _KUBELET_LABELS or _is_under(text, *_KUBELET_DOMAINS)
    if _is_under(text, "kubernetes.io", "k8s.io") and not kubelet_may_set:
        raise Invalid(
            "Kubernetes does not let a node give itself this label",
            "use a prefix of your own, or set it with `kubectl label node`",
        )
    return text


def any_key(text: str) -> str:
    _check_key(text)
    return text


def label_value(text: str) -> str:
    if text and not _NAME.fullmatch(text):
        raise Invalid(f"{quoted(text)} is not a valid value", f"use {_NAME_FORM}")
    return text


def taint(text: str) -> str:
    pair, _, effect = text.rpartition(":")
    if not pair or effect.strip().lower() not in _EFFECTS:
        raise Invalid(
            f"{quoted(text)} is not a taint",
            f"write key:Effect or key=value:Effect, where Effect is one of {', '.join(_EFFECTS.values())}",
        )
    key, _, value = pair.partition("=")
    _check_key(key)
    return f"{key}{'=' if value else ''}{label_value(value)}:{_EFFECTS[effect.strip().lower()]}"


def _check_key(key: str) -> None:
    prefix, slash, name = key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not is_domain(prefix)):
        raise Invalid(
            f"{quoted(key)} is not a valid key",
            f"use {_NAME_FORM}, after an optional lower-case prefix such as example.com/",
        )


def _is_under(key: str, *domains: str) -> bool:
    prefix = key.rpartition("/")[0]
    return any(prefix == domain or prefix.endswith(f".{domain}") for domain in domains)
