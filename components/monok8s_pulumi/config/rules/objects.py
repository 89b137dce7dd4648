"""Rules for naming Kubernetes objects. Each returns the normal value or raises Invalid."""

import re
from collections.abc import Iterable

from monok8s.base.schema import Invalid, quoted
from monok8s.model.policy import CHECKED_KINDS
from monok8s_pulumi.config.rules.network import HOST_LABEL

_CONDITIONS = ("Ready", "Available", "Progressing", "Complete", "Established", "Initialized", "ContainersReady")


def _well_known(text: str, known: Iterable[str]) -> str:
    return next((name for name in known if name.lower() == text.lower()), text)


def kind(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", text):
        raise Invalid(f"{quoted(text)} is not a kind", "write it as a manifest does, as in Deployment")
    return _well_known(text, CHECKED_KINDS)


def api_version(text: str) -> str:
    if not re.fullmatch(r"([a-z0-9][-a-z0-9.]*/)?v[0-9][a-z0-9]*", text.lower()):
        raise Invalid(f"{quoted(text)} is not an API version", "write it as a manifest does, as in batch/v1")
    return text.lower()


def name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,252}", text):
        raise Invalid(f"{quoted(text)} is not an object's name", "give the name alone, with no kind or namespace")
    return text


def namespace(text: str) -> str:
    if not HOST_LABEL.fullmatch(text.lower()):
        raise Invalid(f"{quoted(text)} is not a namespace", "use up to 63 letters, digits and inner hyphens")
    return text.lower()


def budget(text: str) -> str:
    if not re.fullmatch(f"({HOST_LABEL.pattern})/[a-z0-9][a-z0-9.-]{{0,252}}", text.lower()):
        raise Invalid(f"{quoted(text)} is not a namespace and a name", "write it as in default/web")
    return text.lower()


def condition(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._/-]*", text):
        raise Invalid(f"{quoted(text)} is not a condition's type", "give the type alone, as in Available")
    return _well_known(text, _CONDITIONS)


def selector(value: object) -> object:
    """A plain map of labels, as a pod's `nodeSelector` is, stands for `matchLabels`."""
    if not isinstance(value, dict) or any(isinstance(item, dict | list) for item in value.values()):
        return value
    return value if {"matchlabels", "matchexpressions"} & {key.lower() for key in value} else {"matchLabels": value}
