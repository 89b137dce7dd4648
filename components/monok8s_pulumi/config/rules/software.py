"""Rules for the system's packages and container images. Each returns the normal spelling or raises Invalid."""

import re
from collections.abc import Iterable, Iterator

from monok8s.addons import registry as addons
from monok8s.base.schema import Invalid, quoted
from monok8s_pulumi.config.mistakes import Mistake

# apt reads a hyphen at the end as "remove it".
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[0-9]([A-Za-z0-9.+~:-]*[A-Za-z0-9+~])?)?")
_APK = re.compile(r"[a-z0-9][a-z0-9+._-]*[a-z0-9+](=[0-9][a-z0-9._]*(-r[0-9]+)?)?")
_HOST = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?")
_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
DEFAULT_HOST = "docker.io"
_CLUSTER_IMAGE = re.compile(
    r"localhost/monok8s/(node-control|preloaded|loaded|" + "|".join(addon.program for addon in addons.OPTIONAL) + ")"
    r"|[a-z]+\.k8s\.io/(kube-(apiserver|controller-manager|scheduler|proxy)|etcd|pause|coredns/coredns)"
)


def package(text: str) -> str:
    """Of either flavor. Alpine's names and versions may have an underscore."""
    name, equals, version = (part.strip() for part in text.partition("="))
    normal = name.lower() + equals + version
    if not (_PACKAGE.fullmatch(normal) or _APK.fullmatch(normal)):
        fix = "give each as its own entry: name or name=version"
        raise Invalid(f"{quoted(text)} is not a Debian package, nor an Alpine one", fix)
    if name.lower() in ("systemd", "systemd-sysv", "systemctl"):
        raise Invalid(f"{name} brings systemctl, so kubeadm would take the node for one that systemd runs", "remove it")
    return normal


def check_packages(flavor: str, packages: Iterable[str | None]) -> Iterator[Mistake]:
    pattern, example = (_APK, "1.2.3-r0") if flavor == "alpine" else (_PACKAGE, "1.2.3-1")
    for index, text in enumerate(packages):
        if text and not pattern.fullmatch(text):
            cause = f"{quoted(text)} is not a package of the flavor {flavor}"
            yield Mistake(f"image.packages[{index}]", cause, f"use {flavor.title()}'s name, or name={example}")


def split_host(name: str) -> tuple[str, str]:
    """The registry, as Docker tells it from the path that follows."""
    host, slash, rest = name.partition("/")
    if not slash or not (host == "localhost" or "." in host or ":" in host):
        return DEFAULT_HOST, name
    return DEFAULT_HOST if host.lower() == f"index.{DEFAULT_HOST}" else host.lower(), rest


def is_path(text: str) -> bool:
    return bool(re.fullmatch(f"{_PART}(/{_PART})*", text))


def image(text: str) -> str:
    """The name as containerd spells it, with a registry and a tag."""
    if "@" in text:
        raise Invalid("has a digest, which an image loses on its way to a node", "name it by a tag alone")
    host, rest = split_host(text)
    path, colon, tag = rest.partition(":")
    if host == DEFAULT_HOST and "/" not in path:
        path = f"library/{path}"
    repository = f"{host}/{path}"
    is_name = _HOST.fullmatch(host) and is_path(path) and len(repository) < 256
    if not is_name or (colon and not _TAG.fullmatch(tag)):
        fix = "give each as its own entry, in lower case up to the tag, as in example.com/team/app:1.2"
        raise Invalid(f"{quoted(text)} is not an image's name", fix)
    if tag in ("", "latest"):
        cause = f"{quoted(text)} has no fixed tag, so a kubelet would pull it and not use the node's copy"
        raise Invalid(cause, "give a tag other than latest")
    if _CLUSTER_IMAGE.fullmatch(repository):
        raise Invalid(f"{repository} is one of the cluster's own images", "remove it, or tag yours with another name")
    return f"{repository}:{tag}"
