"""Rules for Debian packages and container images. Each returns the normal spelling or raises Invalid."""

import re

from monok8s_pulumi.config.mistakes import Invalid, quoted

# apt reads a hyphen at the end as "remove it".
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[0-9]([A-Za-z0-9.+~:-]*[A-Za-z0-9+~])?)?")
_HOST = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?")
_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_DEFAULT_HOST = "docker.io"
_CLUSTER_IMAGE = re.compile(
    r"localhost/monok8s/(node-control|preloaded)"
    r"|[a-z]+\.k8s\.io/(kube-(apiserver|controller-manager|scheduler|proxy)|etcd|pause|coredns/coredns)"
)


def package(text: str) -> str:
    name, equals, version = (part.strip() for part in text.partition("="))
    normal = name.lower() + equals + version
    if not _PACKAGE.fullmatch(normal):
        raise Invalid(f"{quoted(text)} is not a Debian package", "give each as its own entry: name or name=version")
    if name.lower() in ("systemd", "systemd-sysv", "systemctl"):
        raise Invalid(f"{name} brings systemctl, so kubeadm would take the node for one that systemd runs", "remove it")
    return normal


def image(text: str) -> str:
    """The name as containerd spells it, with a registry and a tag."""
    if "@" in text:
        raise Invalid("has a digest, which an image loses when it is packed into the root", "name it by a tag alone")
    host, slash, rest = text.partition("/")
    if not slash or not (host == "localhost" or "." in host or ":" in host):
        host, rest = _DEFAULT_HOST, text
    host = _DEFAULT_HOST if host.lower() == f"index.{_DEFAULT_HOST}" else host.lower()
    path, colon, tag = rest.partition(":")
    if host == _DEFAULT_HOST and "/" not in path:
        path = f"library/{path}"
    repository = f"{host}/{path}"
    is_name = _HOST.fullmatch(host) and re.fullmatch(f"{_PART}(/{_PART})*", path) and len(repository) < 256
    if not is_name or (colon and not _TAG.fullmatch(tag)):
        fix = "give each as its own entry, in lower case up to the tag, as in example.com/team/app:1.2"
        raise Invalid(f"{quoted(text)} is not an image's name", fix)
    if tag in ("", "latest"):
        cause = f"{quoted(text)} has no fixed tag, so a kubelet would pull it and not use the node's copy"
        raise Invalid(cause, "give a tag other than latest")
    if _CLUSTER_IMAGE.fullmatch(repository):
        raise Invalid(f"{repository} is one of the cluster's own images", "remove it, or tag yours with another name")
    return f"{repository}:{tag}"
