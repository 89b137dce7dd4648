"""The components. Their type tokens and the names of their children are public: state depends on them."""

from monok8s_pulumi.config.load import load_config
from monok8s_pulumi.resources.cilium import Cilium, CiliumArgs
from monok8s_pulumi.resources.cluster import Cluster, ClusterArgs
from monok8s_pulumi.resources.fleet import Device, DeviceArgs, Fleet, FleetArgs
from monok8s_pulumi.resources.join import Join
from monok8s_pulumi.resources.joins import Joins, JoinsArgs
from monok8s_pulumi.resources.keys import Keys, KeysArgs
from monok8s_pulumi.resources.nodesettings import NodeSettings, NodeSettingsArgs
from monok8s_pulumi.resources.objects import ClusterObjects, ClusterObjectsArgs
from monok8s_pulumi.resources.release import Release, ReleaseArgs
from monok8s_pulumi.resources.rollout import Rollout, RolloutArgs
from monok8s_pulumi.resources.vpp import Vpp, VppArgs

__all__ = [
    "Cilium",
    "CiliumArgs",
    "Cluster",
    "ClusterArgs",
    "ClusterObjects",
    "ClusterObjectsArgs",
    "Device",
    "DeviceArgs",
    "Fleet",
    "FleetArgs",
    "Join",
    "Joins",
    "JoinsArgs",
    "Keys",
    "KeysArgs",
    "NodeSettings",
    "NodeSettingsArgs",
    "Release",
    "ReleaseArgs",
    "Rollout",
    "RolloutArgs",
    "Vpp",
    "VppArgs",
    "load_config",
]
