"""The keys of the nodes' settings. Their rules are the node's own, so that a stack and `ctl` refuse the same."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from msgspec import Meta

from monok8s.base import documents, schema
from monok8s.base.errors import Failure
from monok8s.base.schema import child_path
from monok8s.config.rules import kubeletfields, settings
from monok8s.config.rules.settings import Secrets
from monok8s.config.sections import SECTIONS
from monok8s_pulumi.config.mistakes import Mistake

SECRETS = "credentialProviderSecrets"
SECRET_KEYS = {SECRETS: "Variables for the [credential providers](node-settings.md#credential-providers), by provider."}


def read_by_node(key: str, type_name: str) -> Meta:
    """Has a field read by the rule of the section that owns the key."""
    (rule,) = (rule for section in SECTIONS if (rule := section.keys.get(key)))
    return Meta(extra={"whole": rule, "type_name": type_name})


def mistakes(path: str, faults: Iterable[schema.Fault]) -> list[Mistake]:
    return [Mistake(fault.path(path), fault.cause, fault.fix) for fault in faults]


def read_secrets(text: str) -> Secrets:
    """Reads the secrets from an object of the stack's file, or from YAML that was set as one secret."""
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        try:
            given = documents.from_yaml(text.encode(), "the value", typed=False)
        except Failure:
            raise schema.Invalid("is not YAML or JSON", "set each with `pulumi config set --secret --path`") from None
    return dict(settings.secrets(given or {}))


def check(stack: Mapping[str, Any], raw: Mapping[str, str], secret: Collection[str] | None) -> Iterator[Mistake]:
    """Finds mistakes between keys. It skips each value that is None, whose own mistake is already reported."""
    cluster = stack["cluster"] or {}
    sections = {"cluster": cluster} | {child_path("devices", n): d or {} for n, d in (stack["devices"] or {}).items()}
    for path, section in sections.items():
        if stack["version"]:
            yield from mistakes(
                f"{path}.kubelet", kubeletfields.unusable(section.get("kubelet") or {}, stack["version"])
            )
    if SECRETS not in raw:
        return
    if secret is not None and SECRETS not in secret:
        fix = f"remove it, and run `pulumi config set --secret --path {SECRETS}.PROVIDER.VARIABLE`"
        yield Mistake(SECRETS, "is not marked secret, so the stack's file holds it in the clear", fix)
    try:
        given = read_secrets(raw[SECRETS])
    except schema.Faults as found:
        yield from mistakes(SECRETS, found.faults)
        return
    if (providers := cluster.get("credentialProviders")) is not None:
        yield from mistakes(SECRETS, settings.strays(given, [provider["name"] for provider in providers]))
