"""A pod's container, in the same form for either runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

_DEFAULT_GRACE = 30


class Container(NamedTuple):
    id: str
    # 0 once it has ended.
    pid: int
    # Set by the kubelet, so they can be read while the API is down.
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    # On the host.
    resolv_conf: Path | None = None
    stop_signal: str = ""

    @classmethod
    def of(cls, identity: str, pid: int, cri: Mapping[str, Any], oci: Mapping[str, Any], stop_signal: str = "") -> Self:
        """Builds it from the CRI's record and the OCI spec."""
        sources = [mount["source"] for mount in oci.get("mounts") or () if mount["destination"] == "/etc/resolv.conf"]
        resolv_conf = Path(sources[-1]) if sources else None
        return cls(identity, pid, cri.get("labels") or {}, cri.get("annotations") or {}, resolv_conf, stop_signal)

    @property
    def name(self) -> str:
        return self.labels.get("io.kubernetes.container.name", "")

    @property
    def pod(self) -> str:
        return self.labels.get("io.kubernetes.pod.name", "")

    @property
    def namespace(self) -> str:
        return self.labels.get("io.kubernetes.pod.namespace", "")

    @property
    def grace(self) -> int:
        """Its pod's terminationGracePeriodSeconds."""
        given = self.annotations.get("io.kubernetes.pod.terminationGracePeriod", "")
        return int(given) if given.isdecimal() else _DEFAULT_GRACE

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}/{self.name}"
