"""`join` and its two secrets, for workers of someone else's cluster. No message shows a secret."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from monok8s.addons import registry as addons
from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid, child_path
from monok8s.cluster.rules import tokens
from monok8s.kube import kubeconfig
from monok8s_pulumi.config.annotations import rule
from monok8s_pulumi.config.mistakes import Mistake
from monok8s_pulumi.config.nodesettings import OF_A_CONTROL_PLANE
from monok8s_pulumi.config.rules import network

TOKEN, KUBECONFIG = "joinToken", "joinKubeconfig"
SECRET_KEYS = {
    TOKEN: "A bootstrap token of the cluster in `join`. With it alone, workers join and are never upgraded.",
    KUBECONFIG: "An administrator's kubeconfig of that cluster. With it the stack makes tokens, and upgrades.",
}
_SET = {
    TOKEN: f"`pulumi config set --secret {TOKEN}`",
    KUBECONFIG: f"`kubectl config view --minify --flatten | pulumi config set --secret {KUBECONFIG}`",
}
THEIRS: tuple[str, ...] = ("name", "endpoint", "domain", "scheduleOnControlPlanes", "virtualIP")
THEIRS += ("podSubnet", "serviceSubnet", "podSubnet6", "serviceSubnet6", "networkPolicy", "addons")


def _ca_hash(text: str) -> str:
    """Never shows the text, which may be the token."""
    if not re.fullmatch(tokens.CA_HASH, normal := f"sha256:{text.lower().removeprefix('sha256:')}"):
        raise Invalid("is not `sha256:` and 64 hex digits", "copy it from `monok8s join-token`")
    return normal


class JoinConfig(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    endpoint: Annotated[
        str,
        rule(network.endpoint),
        Meta(
            description="Where the workers reach that cluster's API server: `host` or `host:port`, port 6443 unless "
            "given. Empty means the server of `joinKubeconfig`."
        ),
    ] = ""
    ca_cert_hash: Annotated[
        str,
        rule(_ca_hash),
        Meta(description="`sha256:` and 64 hex digits, which pin that cluster's CA. `joinKubeconfig` needs none."),
    ] = ""


def token(text: str) -> str:
    return tokens.Token.parse(text.strip("\N{BOM} \t\r\n\"'").lower()).text


def access(text: str) -> kubeconfig.Kubeconfig:
    return kubeconfig.parse(text, "the value")


def _given(stack: Mapping[str, Any], raw: Mapping[str, str]) -> list[str]:
    has_join = any(value != "" for value in (stack["join"] or {}).values())
    return ["join"] * has_join + [key for key in SECRET_KEYS if raw.get(key, "").strip()]


def is_meant(stack: Mapping[str, Any], raw: Mapping[str, str]) -> bool:
    """Also if a key that says so is misspelt, or holds a mistake."""
    return stack["join"] is None or bool(SECRET_KEYS.keys() & stack.keys()) or bool(_given(stack, raw))


def _secret(key: str, text: str, join: Mapping[str, Any]) -> Iterator[Mistake]:
    try:
        if key == TOKEN:
            token(text)
        elif (config := access(text)) and join.get("endpoint") == "":
            network.endpoint(config.endpoint)
    except Invalid:
        cause = f"is missing, and no node can use the server of {KUBECONFIG}"
        yield Mistake("join.endpoint", cause, "give the name or IPv4 address at which nodes reach the API server")
    except Failure as failure:
        cause, _, fix = str(failure).removeprefix("the value ").removeprefix("the join token ").partition("; ")
        yield Mistake(key, cause, fix or f"run {_SET[key]}")


def _secrets(stack: Mapping[str, Any], raw: Mapping[str, str]) -> Iterator[Mistake]:
    join, given = stack["join"] or {}, [key for key in SECRET_KEYS if raw.get(key, "").strip()]
    for key in given:
        yield from _secret(key, raw[key], join)
    if SECRET_KEYS.keys() & stack.keys():
        return
    if not given:
        fix = f"run {_SET[TOKEN]} to join, or {_SET[KUBECONFIG]} to join and upgrade"
        yield Mistake("join", f"has neither {TOKEN} nor {KUBECONFIG} beside it", fix)
    elif given == [TOKEN]:
        for key in ("endpoint", "caCertHash"):
            if join.get(key) == "":
                yield Mistake(f"join.{key}", f"is missing, and {TOKEN} needs it", "copy it from `monok8s join-token`")


def check(
    stack: Mapping[str, Any], raw: Mapping[str, str], secret: Collection[str] | None, defaults: Mapping[str, Any]
) -> Iterator[Mistake]:
    """`defaults` are those of `cluster`."""
    given = _given(stack, raw)
    for key in SECRET_KEYS:
        if key in given and secret is not None and key not in secret:
            yield Mistake(key, "is not marked secret, so the stack's file holds it in the clear", f"run {_SET[key]}")
    planes = [
        name for name, device in (stack["devices"] or {}).items() if (device or {}).get("role") == "control-plane"
    ]
    if planes:
        cause = f"is for workers of someone else's cluster, and {child_path('devices', planes[0])} is a control plane"
        yield from (Mistake(key, cause, f"make that a worker, or remove {' and '.join(given)}") for key in given[:1])
        return
    yield from _secrets(stack, raw)
    cluster = stack["cluster"] or {}
    for key in (*THEIRS, *OF_A_CONTROL_PLANE):
        if cluster.get(key) not in (None, [], defaults[key]):
            fix = "use join.endpoint" if key == "endpoint" else "remove it, since the workers need not be told"
            yield Mistake(f"cluster.{key}", "is for the cluster in `join` to decide", fix)
    if addon := addons.pod_network(cluster.get("cni") or ""):
        fix = f"set it to none, and see `ctl create {addon.name}-node-config`"
        yield Mistake("cluster.cni", f"is {addon.name}, but under `join` the network is the other cluster's", fix)
