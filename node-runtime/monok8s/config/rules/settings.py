"""The part of the node's spec that settings.json stores, and the kubelet's files that are made from it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from monok8s.base import schema
from monok8s.base.documents import Document, Record
from monok8s.base.schema import Fault, Invalid, list_of, map_of, matching, record, text
from monok8s.config.rules import localdns, userfiles
from monok8s.config.rules.localdns import LocalDNS

Object = dict[str, Any]
# By provider, then by the name of the variable.
Secrets = dict[str, dict[str, str]]
PROVIDER_DIR = "/usr/local/bin"
MAX_PROVIDERS = 16
MAX_SECRET = 16 * 1024
# Kept from pods, for the kernel, the runtime, the kubelet and `ctl`.
RESERVED = {"cpu": "50m", "memory": "384Mi", "pid": "1000"}
SECRET_KEYS = ("credentialProviderSecrets", "registryCredentials", "proxyCredentials", "backupCredentials")
_KUBELET_API = "kubelet.config.k8s.io"


class CredentialProvider(Record, frozen=True, kw_only=True):
    name: str
    match_images: tuple[str, ...]
    default_cache_duration: str = "5m"
    api_version: str = "credentialprovider.kubelet.k8s.io/v1"
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}


class Settings(Document, frozen=True, kw_only=True):
    kubelet: Object = {}
    credential_providers: tuple[CredentialProvider, ...] = ()
    credential_provider_dir: str = PROVIDER_DIR
    credential_provider_secrets: Secrets = {}
    local_dns: LocalDNS | None = msgspec.field(default=None, name="localDNS")
    # Each has the form that its section's rule gives it. Unset is not encoded, which keeps the requests in a stack's
    # state as they are.
    host: Object | UnsetType = UNSET
    search_domains: tuple[str, ...] | UnsetType = UNSET
    registries: Object | UnsetType = UNSET
    registry_credentials: Secrets | UnsetType = UNSET
    proxy: Object | UnsetType = UNSET
    proxy_credentials: dict[str, str] | UnsetType = UNSET
    cert_sans: tuple[str, ...] | UnsetType = msgspec.field(default=UNSET, name="certSANs")
    api_server: Object | UnsetType = UNSET
    controller_manager: Object | UnsetType = UNSET
    scheduler: Object | UnsetType = UNSET
    etcd: Object | UnsetType = UNSET
    links: Object | UnsetType = UNSET
    volumes: Object | UnsetType = UNSET
    kube_proxy: Object | UnsetType = UNSET
    backup_storage: Object | UnsetType = UNSET
    backup_credentials: dict[str, str] | UnsetType = UNSET

    @property
    def digest(self) -> str:
        """A hash of what differs from the defaults, so that a release with more fields gets the same. Or empty."""
        values = json.dumps(given(self), sort_keys=True)
        return hashlib.sha256(values.encode()).hexdigest()[:16] if values != "{}" else ""

    @property
    def public(self) -> Object:
        """The settings as a file would give them, without the values of secrets and the content of files."""
        values = userfiles.summarized(given(self))
        return values | {key: _hidden(values[key]) for key in SECRET_KEYS if key in values}

    @property
    def secrets(self) -> list[str]:
        logins = [
            *(self.registry_credentials or {}).values(),
            self.proxy_credentials or {},
            self.backup_credentials or {},
        ]
        variables = [value for values in self.credential_provider_secrets.values() for value in values.values()]
        return [
            *variables,
            *(login[key] for login in logins for key in ("password", "secretAccessKey") if key in login),
        ]

    def masked(self, said: str) -> str:
        for value in self.secrets:
            said = said.replace(value, "[secret]")
        return said


def _hidden(value: object) -> object:
    return {key: _hidden(item) for key, item in value.items()} if isinstance(value, dict) else "[secret]"


class Order(Document, frozen=True, kw_only=True):
    """Settings as a node is given them and keeps them."""

    settings: Settings = Settings()
    # A stack raises it to run its step again for a node that has other settings than it should.
    stamp: int = 0


class Repair(Record, frozen=True, kw_only=True):
    time: str
    what: str


class History(Document, frozen=True, kw_only=True):
    # Why the last settings that were tried did not stay.
    taken_back: str = ""
    repairs: tuple[Repair, ...] = ()


class SettingsStatus(Record, frozen=True, kw_only=True):
    digest: str = ""
    stamp: int = 0
    given: Object = {}
    # The whole spec, as `NodeSpec.public`. None from a node of 3631a2f.
    spec: Object | None = None
    trying: bool = False
    # Why a part of the settings is not in force.
    fault: str = ""
    drift: tuple[str, ...] = ()
    history: History = History()


def given(value: Any) -> Any:
    """The value as JSON holds it, less the fields that are empty or at their defaults."""
    if isinstance(value, tuple):
        return [given(item) for item in value]
    if not isinstance(value, msgspec.Struct):
        return value
    fields = ((field, getattr(value, field.name)) for field in msgspec.structs.fields(value))
    found = {field.encode_name: given(item) for field, item in fields if item not in (field.default, {}, ())}
    return found or (True if isinstance(value, LocalDNS) else {})


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if value is None:
        return
    if path == "localDNS":
        # It is on whether it is true or a map.
        yield path, "true"
    if path == "credentialProviders":
        value = {provider["name"]: {k: v for k, v in provider.items() if k != "name"} for provider in value}
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, Fault((key,), "", "").path(path))
    else:
        yield path, json.dumps(value, ensure_ascii=False)


def changes(before: Any, after: Any, key: str) -> list[str]:
    """Gives a line for each value under the key that differs. None is unset."""
    old, new = dict(_leaves(before, key)), dict(_leaves(after, key))
    differing = sorted(path for path in old | new if old.get(path) != new.get(path))
    return [f"{path}: {old.get(path, 'unset')} to {new.get(path, 'unset')}" for path in differing]


def merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> Object:
    """Merges as the kubelet does: maps key by key, and a list whole."""
    both = {key for key in above if isinstance(below.get(key), dict) and isinstance(above[key], dict)}
    return {**below, **above, **{key: merged(below[key], above[key]) for key in both}}


_variable = matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name", "REGISTRY_USER")
_provider_name = matching(r"[A-Za-z0-9][\w.+-]{0,99}", "a program's file name", "ecr-credential-provider")
_pairs = list_of(record({"name": _variable, "value": text}, "name"))


def environment(value: object) -> dict[str, str]:
    """Reads a map, or the list that the kubelet's own file has."""
    if isinstance(value, list):
        return {pair["name"]: pair.get("value", "") for pair in _pairs(value)}
    return dict(map_of(text, _variable)(value))


def secret(value: object) -> str:
    if not isinstance(value, str):
        raise Invalid("is not text", "put it in quotes")
    if not 0 < len(value) <= MAX_SECRET or not value.translate(dict.fromkeys(b"\t\r\n")).isprintable():
        raise Invalid("is empty or too long, or holds an invisible character", f"use 1 to {MAX_SECRET} characters")
    return value


PROVIDER_FIELDS = {
    "name": _provider_name,
    "matchImages": list_of(
        matching(r"[\w*.-]+(:[0-9]{1,5})?(/[\w./-]*)?", "a registry with no scheme", '"*.example.com:5000/team"')
    ),
    "defaultCacheDuration": schema.duration,
    "apiVersion": schema.one_of(*(f"credentialprovider.kubelet.k8s.io/{v}" for v in ("v1", "v1beta1", "v1alpha1"))),
    "args": list_of(text),
    "env": environment,
}
secrets = map_of(map_of(secret, _variable), _provider_name)


def providers(value: object) -> list[Object]:
    found: list[Object] = list_of(record(PROVIDER_FIELDS, "name", "matchImages"), MAX_PROVIDERS)(value)
    for index, provider in enumerate(found):
        if any(earlier["name"] == provider["name"] for earlier in found[:index]):
            raise Invalid("is that of an earlier provider", "put their matchImages into one", index, "name")
    return found


def strays(secrets: Secrets, names: list[str]) -> Iterator[Fault]:
    for name in secrets:
        if name not in names:
            yield Fault((name,), "is the name of no credential provider", "list that provider, or remove its secrets")


def _as_file(document: Object) -> str:
    # JSON, since Go's YAML takes more words for booleans and numbers than ours would quote.
    return json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False) + "\n"


def _reservation(kubelet: Mapping[str, Any]) -> Object:
    """Reserves each resource that nobody else has."""
    reserved = {*(kubelet.get("systemReserved") or ()), *(kubelet.get("kubeReserved") or ())}
    if kubelet.get("reservedMemory"):
        # The kubelet exits unless that adds up to all that is reserved.
        reserved.add("memory")
    return {"systemReserved": {name: amount for name, amount in RESERVED.items() if name not in reserved}}


def kubelet_drop_in(settings: Settings, of_cluster: Mapping[str, Any], *, has_approver: bool = False) -> str:
    """The file that the kubelet merges over the configuration `of_cluster`."""
    baseline: Object = {
        "apiVersion": f"{_KUBELET_API}/v1beta1",
        "kind": "KubeletConfiguration",
        "rotateCertificates": True,
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
        # Someone else's cluster hands out a configuration that may be meant for systemd.
        "cgroupDriver": "cgroupfs",
        "resolvConf": "/etc/resolv.conf",
    }
    dns = {"clusterDNS": [localdns.FOR_PODS]} if settings.local_dns else {}
    baseline |= dns | ({"serverTLSBootstrap": True} if has_approver else {})
    return _as_file(merged(baseline | _reservation(merged(of_cluster, settings.kubelet)), settings.kubelet))


def provider_config(settings: Settings) -> str:
    def entry(provider: CredentialProvider) -> Object:
        variables = provider.env | settings.credential_provider_secrets.get(provider.name, {})
        return {**msgspec.to_builtins(provider), "env": [{"name": k, "value": v} for k, v in sorted(variables.items())]}

    listed = [entry(provider) for provider in settings.credential_providers]
    return _as_file({"apiVersion": f"{_KUBELET_API}/v1", "kind": "CredentialProviderConfig", "providers": listed})
