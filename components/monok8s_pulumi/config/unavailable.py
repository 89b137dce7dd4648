"""Keys and values that monok8s reserves but does not have yet. They are refused, so that none is silently ignored."""

from monok8s_pulumi.config.schema import UpgradeConfig

CAUSE = "is not available in this version of monok8s"

KEYS: dict[type, tuple[str, ...]] = {
    UpgradeConfig: ("deltas",),
}

# Glob patterns, by key. They only change the wording for a value that the key refuses anyway.
VALUES: dict[str, tuple[str, ...]] = {}
