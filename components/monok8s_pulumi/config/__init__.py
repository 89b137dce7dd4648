"""The typed stack configuration. Only `load` needs Pulumi, so it is not imported here."""

from monok8s_pulumi.config.mistakes import ConfigError, Mistake
from monok8s_pulumi.config.parse import parse_config
from monok8s_pulumi.config.schema import ClusterConfig, DeviceConfig, ImageConfig, StackConfig, UpgradeConfig

__all__ = [
    "ClusterConfig",
    "ConfigError",
    "DeviceConfig",
    "ImageConfig",
    "Mistake",
    "StackConfig",
    "UpgradeConfig",
    "parse_config",
]
