"""`ctl create`: prints Kubernetes objects. It changes nothing and calls no cluster."""

import argparse
import logging
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import yaml

from monok8s.addons import options
from monok8s.addons import registry as addons
from monok8s.addons.addon import Target
from monok8s.addons.optional.addon import Facts
from monok8s.base import documents, schema
from monok8s.base.errors import Failure
from monok8s.cli import connection
from monok8s.cli.connection import Connection
from monok8s.cluster.rules import installation, sshd
from monok8s.model import names
from monok8s.model.versions import ReleaseId, Version
from monok8s.model.workloads import Choices, Object

log = logging.getLogger(__name__)
Arguments = argparse.Namespace
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_IMAGE = r"(?!.*://)[\w\[][-\w.:/@\]]{0,500}"
_WORKLOADS = ("agent", "controller", "sshd")
_OF_ADDONS = {what: entry for addon in addons.ALL for what, entry in addon.objects.items()}
# The options that only some kinds of object take, besides those of add-ons.
_FOR = {
    "image": _WORKLOADS,
    "image_pull_secret": _WORKLOADS,
    "authorized_keys": ("sshd",),
    "node": ("sshd",),
    "port": ("sshd",),
    "settings": ("addons",),
    "version": ("osupgrade",),
    "catalog": ("osupgrade",),
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # kubectl reads as a number or a boolean some words that PyYAML does not, such as 1e3 and y.
        quoted = re.fullmatch(r"[-+.0-9].*|[yYnN]", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else '"' if quoted else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _name(text: str, what: str, pattern: str = _NAME) -> str:
    if not re.fullmatch(pattern, text):
        raise Failure(f"{text[:80]!r} cannot be the name of a {what}; use lower-case letters, digits and hyphens")
    return text


def _choices(arguments: Arguments, cluster: Connection) -> Choices:
    listed = [name.strip() for value in arguments.image_pull_secret or [] for name in value.split(",")]
    if listed and not arguments.image:
        raise Failure(
            "--image-pull-secret needs --image, since the preloaded image is never pulled; give both or neither"
        )
    if arguments.image and not re.fullmatch(_IMAGE, arguments.image, re.ASCII):
        raise Failure("--image is not an image name; write it as in registry.example/monok8s/node-control:v1")
    secrets = tuple(dict.fromkeys(_name(name, "Secret") for name in listed if name))
    return Choices(cluster.namespace, arguments.image or "", secrets)


def _component(arguments: Arguments, cluster: Connection) -> list[Object]:
    choices, endpoint = _choices(arguments, cluster), connection.endpoint(cluster.server)
    if not endpoint and arguments.what == "controller":
        log.warning("no kubeconfig or --server names the API, so the controller runs only on a monok8s control plane")
    if endpoint and not arguments.server and re.fullmatch(r"localhost|127\.[.0-9]+|::1", endpoint[0]):
        log.warning("the kubeconfig's server is on loopback; if nodes reach the API elsewhere, say where with --server")
    # Any other namespace is its owner's to make and to label, and `kubectl delete` must not take it away.
    namespace = [installation.namespace()] if choices.namespace == names.NAMESPACE else []
    return [*namespace, *installation.component(arguments.what, endpoint, choices)]


def _keys(file: str | None) -> str:
    if not file:
        raise Failure(
            "sshd needs the keys that may log in; give --authorized-keys a file, such as ~/.ssh/id_ed25519.pub"
        )
    if file == "-":
        return sshd.authorized_keys(sys.stdin.buffer.read(sshd.MAX_KEYS + 1), "standard input")
    try:
        with Path(file).expanduser().open("rb") as stream:
            return sshd.authorized_keys(stream.read(sshd.MAX_KEYS + 1), file)
    except (OSError, RuntimeError):
        raise Failure("--authorized-keys names no file that can be read; give the path of a .pub file") from None


def _sshd(arguments: Arguments, cluster: Connection) -> list[Object]:
    choices, port = _choices(arguments, cluster), sshd.PORT if arguments.port is None else arguments.port
    if not 0 < port < 1 << 16 or port in (22, names.API_PORT, names.REPOSITORY_PORT):
        raise Failure(f"port {port} does not exist, or the host uses it; choose another, such as {sshd.PORT}")
    node = _name(arguments.node, "node") if arguments.node else ""
    return sshd.objects(_keys(arguments.authorized_keys), port, node, installation.MANAGER, choices)


def _upgrade(arguments: Arguments, cluster: Connection) -> list[Object]:
    version, catalog = arguments.version or "", arguments.catalog or ""
    if version:
        version = str((ReleaseId if "+" in version else Version).parse(version))
    if catalog and not re.fullmatch(r"https?://\S+", catalog):
        raise Failure(
            f"--catalog is not an HTTP URL; write it as in http://10.0.0.10:{names.REPOSITORY_PORT}/{names.CATALOG}"
        )
    endpoint = None if catalog else connection.endpoint(cluster.server)
    return [installation.sample_upgrade(cluster.namespace, version, catalog, endpoint[0] if endpoint else "")]


def _of_addon(arguments: Arguments, cluster: Connection) -> list[Object]:
    node = _name(arguments.node, "node") if arguments.node else ""
    image, (make, _) = _choices(arguments, cluster).image, _OF_ADDONS[arguments.what]
    return make(arguments, Target(cluster.namespace, node, image, lambda: connection.endpoint(cluster.server)))


def _optional_addons(arguments: Arguments, _: Connection) -> list[Object]:
    if not arguments.settings:
        raise Failure(
            "addons needs to know which; give --settings what `cluster.addons` takes, as in '{metrics: true}'"
        )
    try:
        on = addons.read_optional(documents.from_yaml(os.fsencode(arguments.settings), "--settings"))
        facts = Facts(on)
        if faults := [f for name in on for f in addons.OPTIONAL_BY_NAME[name].faults(on[name], facts)]:
            raise schema.Faults(faults)
    except schema.Faults as mistakes:
        raise Failure(f"--settings has mistakes:\n{mistakes}") from None
    return [each for addon in addons.OPTIONAL if addon.name in on for each in addon.objects_for(on[addon.name], facts)]


def _kinds_with(flag: str) -> list[str]:
    return [*_FOR.get(flag, ()), *(what for what, (_, flags) in _OF_ADDONS.items() if flag in flags)]


_MAKERS: dict[str, Callable[[Arguments, Connection], list[Object]]] = {
    "crds": lambda *_: installation.definitions(),
    "agent": _component,
    "controller": _component,
    "sshd": _sshd,
    "addons": _optional_addons,
    **dict.fromkeys(_OF_ADDONS, _of_addon),
    "config": lambda _, cluster: [installation.sample_config(cluster.namespace)],
    "monoksconfig": lambda _, cluster: [installation.sample_config(cluster.namespace)],
    "osupgrade": _upgrade,
}


def flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", type=str.lower, choices=list(_MAKERS), help="the last three print a sample")
    group = parser.add_argument_group("agent, controller and sshd")
    group.add_argument("--image", help="pulled if it is absent; default: the preloaded node-control image")
    group.add_argument("--image-pull-secret", action="append", metavar="NAME", help="repeated, or with commas")
    group = parser.add_argument_group("sshd")
    group.add_argument("--authorized-keys", metavar="FILE", help="the public keys that may log in; - is standard input")
    group.add_argument("--node", help="default: any with the node-control label")
    group.add_argument("--port", type=int, help=f"on the node's address; default: {sshd.PORT}")
    parser.add_argument_group("addons").add_argument("--settings", metavar="YAML", help="as `cluster.addons`")
    group = parser.add_argument_group("osupgrade")
    group.add_argument("--version", help="a version or a release id; without it the sample is paused")
    group.add_argument("--catalog", metavar="URL", help="default: the release repository at the cluster's endpoint")
    options.add_to(parser, " and ".join(_kinds_with("board")))
    for addon in addons.ALL:
        addon.add_options(parser)
    connection.flags(parser)


def run(arguments: Arguments) -> None:
    for flag, value in vars(arguments).items():
        if value is not None and (kinds := _kinds_with(flag)) and arguments.what not in kinds:
            raise Failure(f"--{flag.replace('_', '-')} is only for {', '.join(kinds)}; leave it out")
    cluster = connection.of(arguments)
    _name(cluster.namespace, "namespace", _LABEL)
    manifests = _MAKERS[arguments.what](arguments, cluster)
    print(yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=120), end="")
