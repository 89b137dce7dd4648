"""The interface of an add-on that a release carries only when it is asked to, and what their objects share."""

from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Network, IPv6Network
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from monok8s.addons.addon import Addon
from monok8s.base import schema
from monok8s.model import names, workloads
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.release import Image, ReleaseInfo
from monok8s.model.workloads import Object

# On each object, with its add-on's name. One without it is someone else's, and is neither changed nor deleted.
LABEL = f"{names.GROUP}/addon"
Network = IPv4Network | IPv6Network
_NOBODY = 65534


class Facts(NamedTuple):
    """What an add-on may know of its stack."""

    # The settings of each add-on that is on.
    addons: Mapping[str, Object]
    # The names of each device's volumes.
    volumes: Mapping[str, Sequence[str]] = {}
    # The devices' networks. Empty if one of them is not known.
    networks: Sequence[Network] = ()
    # Addresses that are in use, each with what uses it.
    taken: Mapping[Network, str] = {}
    # Each overlay of the kubelet's configuration, by its key.
    kubelets: Mapping[str, Object] = {}


class OptionalAddon(Addon):
    # What it gives a cluster, for the preview.
    title: ClassVar[str]
    # The last part of its image's name.
    program: ClassVar[str]
    namespace: ClassVar[str]
    # The keys of its settings, and those of them that must be given.
    fields: ClassVar[Mapping[str, schema.Rule]] = {}
    required: ClassVar[tuple[str, ...]] = ()
    # What turning it off does, for the preview.
    loss: ClassVar[str]

    def manifests(self, settings: Object, facts: Facts) -> list[Object]:
        """Its objects, apart from the namespace, in an order in which they can be made. One is a ClusterRole."""
        raise NotImplementedError

    def faults(self, settings: Object, facts: Facts) -> Iterable[schema.Fault]:
        """Finds what does not fit the rest of the stack."""
        return ()

    def read(self, value: object) -> Object | None:
        """Reads true, false, or a map of settings. None means off."""
        if not isinstance(value, dict) and not schema.boolean(value):
            return None
        return dict(schema.record(self.fields, *self.required)(value if isinstance(value, dict) else {}))

    def objects_for(self, settings: Object, facts: Facts) -> list[Object]:
        marks = {"pod-security.kubernetes.io/enforce": "privileged"}
        place = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace, "labels": marks}}
        made = [*[place] * (self.namespace != "kube-system"), *self.manifests(settings, facts)]
        return [
            each | {"metadata": each["metadata"] | {"labels": each["metadata"].get("labels", {}) | {LABEL: self.name}}}
            for each in made
        ]

    @property
    def image(self) -> str:
        """Each boot points this tag at its own slot's build, so an upgrade changes no object."""
        return f"localhost/monok8s/{self.program}:local"

    @property
    def node_label(self) -> str:
        """On the Nodes whose release has its image."""
        return f"{LABEL}-{self.name.lower()}"

    def built(self, release: ReleaseInfo) -> Image | None:
        return release.images.get(f"addon:{self.name}")

    def images(self, config: NodeConfig, release: ReleaseInfo) -> list[Image]:
        return [replace(image, name=self.image)] if (image := self.built(release)) else []

    def about(self, name: str) -> Object:
        return {"name": name, "namespace": self.namespace}

    def access(self, name: str, cluster_rules: list[Object], rules: Sequence[Object] = ()) -> list[Object]:
        made = workloads.rbac({"name": f"monok8s-{name}"}, self.about(f"monok8s-{name}"), cluster_rules, list(rules))
        return made if rules else [each for each in made if not each["kind"].startswith("Role")]

    def workload(self, kind: str, name: str, container: Object, pod: Object) -> Object:
        """Runs as `monok8s-NAME`, with no privilege unless the container asks for one."""
        labels = {"app.kubernetes.io/name": name}
        confined = {
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        own = {"name": name, "image": self.image, "imagePullPolicy": "Never"} | container
        own["resources"] = {"requests": {"cpu": "10m", "memory": "32Mi"}}
        own["securityContext"] = confined | container.get("securityContext", {})
        spec = {
            "serviceAccountName": f"monok8s-{name}",
            "nodeSelector": {self.node_label: "true"},
            "tolerations": [{"key": names.CONTROL_PLANE_LABEL, "operator": "Exists", "effect": "NoSchedule"}],
            "priorityClassName": "system-cluster-critical",
            "containers": [own],
        }
        template = {"metadata": {"labels": labels}, "spec": spec | pod}
        head = {"apiVersion": "apps/v1", "kind": kind, "metadata": self.about(name) | {"labels": labels}}
        return head | {"spec": {"selector": {"matchLabels": labels}, "template": template}}

    def service(self, name: str, ports: Mapping[str, int], **spec: Any) -> Object:
        """Each port goes to the container's port of that name."""
        listed = [{"name": key, "port": port, "targetPort": key} for key, port in ports.items()]
        own = {"selector": {"app.kubernetes.io/name": name}, "ports": listed} | spec
        return {"apiVersion": "v1", "kind": "Service", "metadata": self.about(name), "spec": own}


def reads(group: str, *resources: str) -> Object:
    return {"apiGroups": [group], "resources": list(resources), "verbs": ["get", "list", "watch"]}


def probes(port: int, live: str, ready: str, **request: str) -> Object:
    """The first probe has five minutes, which a small board may need while all else starts too."""
    alive, serving = ({"httpGet": {"port": port, "path": path, **request}} for path in (live, ready))
    return {
        "startupProbe": alive | {"periodSeconds": 2, "failureThreshold": 150},
        "livenessProbe": alive | {"timeoutSeconds": 5, "failureThreshold": 6},
        "readinessProbe": serving | {"periodSeconds": 3, "timeoutSeconds": 3},
    }
