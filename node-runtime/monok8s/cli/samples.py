"""A MonoKSConfig and an OSUpgrade to start from."""

import msgspec

from monok8s.cluster.rules import installation
from monok8s.model import crds, names, workloads
from monok8s.model.nodeconfig import NodeConfig
from monok8s.model.resources import CatalogSource, UpgradeSpec
from monok8s.model.workloads import Object

_VERSION = "v1.34.3"


def _sample(kind: str, component: str, namespace: str, spec: Object) -> Object:
    metadata = workloads.metadata(component, installation.MANAGER, namespace) | {"name": "example"}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def config(namespace: str) -> Object:
    return _sample(crds.CONFIG[0], "config", namespace, msgspec.to_builtins(NodeConfig()))


def upgrade(namespace: str, version: str, catalog: str, control_plane: str) -> Object:
    """With no version it is paused, so that applying it unread reboots nothing."""
    host = control_plane or NodeConfig().address
    depot = f"http://{f'[{host}]' if ':' in host else host}:{names.DEPOT_PORT}/{names.CATALOG}"
    spec = UpgradeSpec(desired_version=version or _VERSION, catalog=CatalogSource(url=catalog or depot))
    shown = {"flashProfile": spec.flash_profile, "maxUnavailable": spec.max_unavailable, "paused": not version}
    return _sample(crds.UPGRADE[0], "upgrade", namespace, msgspec.to_builtins(spec) | shown)
