"""Registries, their logins and the proxy: how they are read, and how each container runtime is told of them."""

import json
import re
import shlex
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, urlsplit

from monok8s.base import schema
from monok8s.base.documents import Record
from monok8s.base.schema import Invalid
from monok8s.config.rules import settings, userfiles
from monok8s.config.rules.userfiles import Text
from monok8s.model.nodeconfig import NodeConfig

_HOST = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?(:(?P<port>[1-9][0-9]{0,4}))?"
_HUB, _HUB_SERVER = "docker.io", "registry-1.docker.io"


class Registry(Record, frozen=True, kw_only=True):
    mirrors: tuple[str, ...] = ()
    ca: Text | None = None


class Login(Record, frozen=True, kw_only=True):
    username: str
    password: str


class Proxy(Record, frozen=True, kw_only=True):
    http: str = ""
    https: str = ""
    no_proxy: tuple[str, ...] = ()


def _fits(pattern: str, text: str) -> bool:
    return bool((match := re.fullmatch(pattern, text, re.ASCII)) and int(match["port"] or 0) < 1 << 16)


def registry_name(value: object) -> str:
    name = schema.text(value, 260).strip().lower()
    # An image's name has a registry only if its first part looks like this.
    if not _fits(_HOST, name) or not (set(name) & set(".:") or name == "localhost"):
        raise Invalid("is not a registry", "write its host with no scheme or path, as in docker.io or reg.example:5000")
    return _HUB if name in (_HUB_SERVER, "index.docker.io") else name


def _url(path: str, example: str, secret_key: str) -> schema.Rule:
    def read(value: object) -> str:
        if "@" in (url := schema.text(value, 1024).strip().lower().rstrip("/")):
            raise Invalid("has a login, which would be stored in the clear", f"move that to {secret_key}")
        if not _fits(f"https?://{_HOST}{path}", url):
            raise Invalid("is not an http or https URL", f"write it as in {example}")
        return url

    return read


def _registry(value: object) -> dict[str, object]:
    mirror = _url(r"(/[\w-][\w.-]*)*", "https://mirror.example:5000", "registryCredentials")
    found = schema.record({"mirrors": schema.list_of(mirror, 8), "ca": userfiles.certificate})(value)
    if not any(found.values()):
        raise Invalid("sets nothing", "give it mirrors or ca")
    return dict(found)


def _exceptions(value: object) -> list[str]:
    one = schema.matching(r"[\w*.:/-]{1,260}", "a host, a domain or a subnet", ".example.com or 10.0.0.0/8")
    return list(schema.list_of(one)(value.replace(",", " ").split() if isinstance(value, str) else value))


registries = schema.map_of(_registry, registry_name)
login = schema.record({"username": schema.text, "password": settings.secret}, "username", "password")
logins = schema.map_of(login, registry_name)
_proxy_url = _url("", "http://proxy.example:3128", "proxyCredentials")
proxy = schema.record({"http": _proxy_url, "https": _proxy_url, "noProxy": _exceptions})


def _toml(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)


def _location(mirror: str) -> tuple[str, str, str]:
    """Its scheme, its host, and the path that goes before an image's."""
    url = urlsplit(mirror)
    return url.scheme, url.netloc, re.sub(r"^/v2(?=/|$)", "", url.path)


def _ca(top: str, name: str) -> str:
    return f"{top}/certs.d/{name}/monok8s.crt"


def _authorities(top: str, known: Mapping[str, Registry]) -> dict[str, str]:
    return {_ca(top, name): registry.ca.content for name, registry in known.items() if registry.ca}


def _hosts_toml(name: str, known: Mapping[str, Registry]) -> Iterator[str]:
    def trust(host: str) -> list[str]:
        return [f"ca = {_toml(_ca('/etc/containerd', host))}"] if host in known and known[host].ca else []

    yield f"server = {_toml('https://' + (_HUB_SERVER if name == _HUB else name))}"
    yield from trust(name)
    for scheme, host, prefix in dict.fromkeys(map(_location, known[name].mirrors)):
        yield f"[host.{_toml(f'{scheme}://{host}/v2{prefix}')}]"
        yield from ('capabilities = ["pull", "resolve"]', "override_path = true", *trust(host))


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def containerd_files(known: Mapping[str, Registry], given: Mapping[str, Login]) -> dict[str, str]:
    found = _authorities("/etc/containerd", known)
    for name in (name for name, registry in known.items() if registry.mirrors):
        found[f"/etc/containerd/certs.d/{name}/hosts.toml"] = _text(_hosts_toml(name, known))
    lines = ["version = 4"]
    for name, own in given.items():
        host = _toml(_HUB_SERVER if name == _HUB else name)
        lines.append(f'[plugins."io.containerd.cri.v1.images".registry.configs.{host}.auth]')
        lines += [f"username = {_toml(own.username)}", f"password = {_toml(own.password)}"]
    return found | ({"/etc/containerd/conf.d/50-monok8s.toml": _text(lines)} if given else {})


def _registries_conf(known: Mapping[str, Registry]) -> Iterator[str]:
    for name in (name for name, registry in known.items() if registry.mirrors):
        yield from ("[[registry]]", f"location = {_toml(name)}")
        for scheme, host, prefix in map(_location, known[name].mirrors):
            yield "[[registry.mirror]]"
            yield from (f"location = {_toml(host + prefix)}", f"insecure = {str(scheme == 'http').lower()}")


def crio_files(known: Mapping[str, Registry], given: Mapping[str, Login]) -> dict[str, str]:
    found = _authorities("/etc/containers", known)
    if mirrors := _text(_registries_conf(known)):
        found["/etc/containers/registries.conf.d/50-monok8s.conf"] = mirrors
    if given:
        pairs = {name: f"{own.username}:{own.password}".encode() for name, own in given.items()}
        auths, file = {name: {"auth": b64encode(pair).decode()} for name, pair in pairs.items()}, "/etc/crio/auth.json"
        found[file] = json.dumps({"auths": auths})
        found["/etc/crio/crio.conf.d/50-monok8s.conf"] = f"[crio.image]\nglobal_auth_file = {_toml(file)}\n"
    return found


def proxy_exports(given: Proxy, own: Login | None, config: NodeConfig) -> str:
    """The runtime's variables, as OpenRC's shell reads them. Go leaves out loopback by itself."""
    user = f"{quote(own.username, safe='')}:{quote(own.password, safe='')}@" if own else ""
    inside = (*config.subnets, ".svc", f".{config.cluster_domain}")
    variables = {
        "HTTP_PROXY": given.http.replace("://", f"://{user}"),
        # Nearly every pull is over TLS, and would go past a proxy that was given as `http` alone.
        "HTTPS_PROXY": (given.https or given.http).replace("://", f"://{user}"),
        "NO_PROXY": ",".join((*given.no_proxy, *inside)),
    }
    return _text(f"export {name}={shlex.quote(value)}" for name, value in variables.items() if value)
