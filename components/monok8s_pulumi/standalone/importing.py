"""From cluster.env files and build.env to a stack's configuration, with a note of all that does not carry over."""

from collections.abc import Iterator, Mapping
from ipaddress import IPv4Interface
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from monok8s.base.errors import Failure
from monok8s.base.schema import Invalid, child_path, quoted
from monok8s.model import clusterenv, names
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.versions import Version
from monok8s_pulumi.config import joining
from monok8s_pulumi.config.rules import labels
from monok8s_pulumi.standalone import buildenv, clusterconfig, stackconfig
from monok8s_pulumi.workstation import boards

# By the file's name.
Nodes = Mapping[str, NodeConfig]

_DEVICE = {
    "MKS_MGMT_GATEWAY": "gateway",
    "MKS_MGMT_IFACE": "interface",
    "MKS_NODE_LABELS": "labels",
    "MKS_NODE_TAINTS": "taints",
}
_CLUSTER = {
    "MKS_CLUSTER_NAME": "name",
    "MKS_POD_SUBNET": "podSubnet",
    "MKS_SERVICE_SUBNET": "serviceSubnet",
    "MKS_CLUSTER_DOMAIN": "domain",
    "MKS_CNI_PLUGIN": "cni",
    "MKS_VIRTUAL_IP": "virtualIP",
    "MKS_DNS_NAMESERVERS": "dns",
    "MKS_NTP_SERVERS": "ntp",
    "MKS_ALLOW_SCHEDULING_ON_CONTROL_PLANE": "scheduleOnControlPlanes",
}
_JOIN = {"MKS_API_SERVER_ENDPOINT": "endpoint", "MKS_DISCOVERY_TOKEN_CA_CERT_HASH": "caCertHash"}
_TOKEN, _VERSION = "MKS_BOOTSTRAP_TOKEN", "MKS_KUBERNETES_VERSION"
_IN_EVERY_DEVICE = ("MKS_CLUSTER_ROLE", "MKS_MGMT_ADDRESS", "MKS_HOSTNAME", "MKS_NODE_NAME")
_KEYS = {key.name: key for key in clusterenv.all_keys()}


class Imported(NamedTuple):
    config: dict[str, Any]
    secrets: dict[str, str]
    notes: list[str]


def _value(node: NodeConfig, key: str) -> Any:
    value: Any = node
    for field in _KEYS[key].path:
        value = getattr(value, field.name)
    return list(value) if isinstance(value, tuple) else msgspec.to_builtins(value)


def _is_set(node: NodeConfig, key: str) -> bool:
    return bool(_value(node, key) != _value(NodeConfig(), key))


def _shown(node: NodeConfig, key: str) -> str:
    return "a secret" if key in clusterconfig.SECRETS else quoted(clusterenv.text_of(node, _KEYS[key]))


def _plain(node: NodeConfig) -> NodeConfig:
    """Without what only repeats a default in other words."""
    own = str(IPv4Interface(node.network.management_cidr).ip)
    return replace(
        node,
        kubernetes_version=node.kubernetes_version and Version.parse(node.kubernetes_version).bare,
        cni_plugin="bridge" if node.uses_bridge else node.cni_plugin,
        api_server_advertise_address="" if node.address == own else node.address,
        api_server_endpoint=node.endpoint if node.is_control_plane else node.api_server_endpoint,
        init_control_plane=node.init_control_plane or not node.is_control_plane,
    )


class _Import:
    def __init__(self, nodes: Nodes) -> None:
        # Where files differ, a control plane's counts: the cluster was made from it.
        ordered = sorted(nodes.items(), key=lambda item: not item[1].is_control_plane)
        self.nodes = {file: _plain(node) for file, node in ordered}
        self.notes: list[str] = []
        self.spelling = {"version": "KUBE_VERSION"} | {f"image.{name}": key for name, key in buildenv.IMAGE.items()}
        self._carried = set(_IN_EVERY_DEVICE)

    def shared(self, key: str, path: str, *, optional: bool = False) -> Any:
        """The one value that the stack will have, or None for the default. `optional` skips files that have none."""
        self._carried.add(key)
        having = [(file, node) for file, node in self.nodes.items() if not optional or _is_set(node, key)]
        if not having:
            return None
        (first, chosen), *others = having
        self.spelling[path] = f"{first}: {key}"
        self.notes += [
            f"{file}: {key} is {_shown(node, key)}, but a stack has one {path}, and takes {first}'s: "
            + _shown(chosen, key)
            for file, node in others
            if _value(node, key) != _value(chosen, key)
        ]
        return _value(chosen, key) if _is_set(chosen, key) else None

    def section(self, name: str, keys: Mapping[str, str], *, optional: bool = False) -> dict[str, Any]:
        found = {field: self.shared(key, f"{name}.{field}", optional=optional) for key, field in keys.items()}
        return {field: value for field, value in found.items() if value is not None}

    def _labels(self, file: str, node: NodeConfig) -> Iterator[tuple[str, str]]:
        for key, value in node.node_labels.items():
            try:
                yield labels.label_key(key), value
            except Invalid as invalid:
                self.notes.append(f"{file}: the label {quoted(key)} is left out: {invalid.cause}")

    def devices(self, board: str) -> dict[str, Any]:
        self._carried |= _DEVICE.keys()
        devices: dict[str, Any] = {}
        owners: dict[str, str] = {}
        for file, given in self.nodes.items():
            node, path = replace(given, node_labels=dict(self._labels(file, given))), child_path("devices", given.name)
            if (owner := owners.setdefault(node.name, file)) != file:
                raise Failure(f"{owner} and {file} are both the device {node.name}; give each its own MKS_HOSTNAME")
            if node.name != node.network.hostname and _is_set(node, "MKS_HOSTNAME"):
                self.notes.append(
                    f"{file}: MKS_HOSTNAME ({_shown(node, 'MKS_HOSTNAME')}) has no key in a stack, "
                    f"where the host name is the Node's: {node.name}"
                )
            devices[node.name] = {"role": node.cluster_role, "board": board, "address": node.network.management_cidr}
            devices[node.name] |= {field: _value(node, key) for key, field in _DEVICE.items() if _is_set(node, key)}
            if (generation := given.node_labels.get(names.GENERATION_LABEL, "1")).isdecimal() and generation != "1":
                devices[node.name]["generation"] = int(generation)
            self.spelling |= {f"{path}.{field}": f"{file}: {key}" for key, field in _DEVICE.items()}
            self.spelling |= {
                path: f"{file}: MKS_HOSTNAME",
                f"{path}.role": f"{file}: MKS_CLUSTER_ROLE",
                f"{path}.address": f"{file}: MKS_MGMT_ADDRESS",
                f"{path}.board": "--board (BOARD)",
            }
        return devices

    def version(self, build: buildenv.Settings) -> str:
        in_files, given = self.shared(_VERSION, "version", optional=True), buildenv.value(build, "KUBE_VERSION")
        if not in_files and not given:
            self.notes.append(f"no file gives KUBE_VERSION, so `version` is the default, {buildenv.version(build)}")
        elif in_files and given and in_files != given.lstrip("vV"):
            self.notes.append(f"{self.spelling['version']} is {in_files}, but `version` takes KUBE_VERSION: {given}")
        if given:
            self.spelling["version"] = "KUBE_VERSION"
        return (given or in_files or buildenv.version(build)).lstrip("vV")

    def own_cluster(self) -> dict[str, Any]:
        control_plane = next(iter(self.nodes.values()))
        endpoint = self.shared("MKS_API_SERVER_ENDPOINT", "cluster.endpoint", optional=True)
        self._carried |= {_TOKEN, *_JOIN}
        self.notes += [
            f"{file}: its token and CA hash are left out, since a stack makes its own"
            for file, node in self.nodes.items()
            if node.bootstrap_token or node.discovery_token_ca_cert_hash
        ]
        own = f"{IPv4Interface(control_plane.network.management_cidr).ip}:{names.API_PORT}"
        return {} if endpoint == own else {"endpoint": endpoint}

    def join(self) -> tuple[dict[str, Any], str]:
        join, token = self.section("join", _JOIN, optional=True), self.shared(_TOKEN, "joinToken", optional=True)
        if missing := [key for key, field in _JOIN.items() if field not in join] + [_TOKEN] * (not token):
            raise Failure(
                f"every file is a worker's, and none has {' or '.join(missing)}; add the control plane's file, "
                "or what `monok8s join-token` gives"
            )
        return join, token

    def left_over(self) -> Iterator[str]:
        for file, node in self.nodes.items():
            for key in _KEYS:
                if key not in self._carried and _is_set(node, key):
                    yield f"{file}: {key} ({_shown(node, key)}) has no key in a stack, and is left out"


def convert(nodes: Nodes, build: buildenv.Settings) -> Imported:
    work, board, secrets = _Import(nodes), buildenv.board(build), {}
    config: dict[str, Any] = {"version": work.version(build), "devices": work.devices(board)}
    if any(node.is_control_plane for node in nodes.values()):
        config["cluster"] = work.section("cluster", _CLUSTER) | work.own_cluster()
    else:
        config["cluster"] = work.section("cluster", {k: v for k, v in _CLUSTER.items() if v not in joining.THEIRS})
        config["join"], secrets["joinToken"] = work.join()
    config = {key: value for key, value in (config | {"image": buildenv.image(build)}).items() if value}
    stackconfig.checked(config | secrets, work.spelling)
    buildenv.require_device_tree(build, boards.find(board).board)
    return Imported(config, secrets, [*work.notes, *work.left_over(), *buildenv.notices(build)])
