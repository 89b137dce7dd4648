"""The fields of a KubeletConfiguration from 1.32 to 1.37. The kubelet itself ignores one that it does not know."""

from collections.abc import Iterator, Mapping
from typing import Any

from monok8s.base import schema
from monok8s.base.schema import Fault, Rule, boolean, duration, list_of, map_of, one_of, quantity, record, text, whole
from monok8s.config.rules import featuregates
from monok8s.model.versions import Version
from monok8s.runtime.rules import shutdown

# Each with what to do instead.
OWNED = {
    **dict.fromkeys(("apiVersion", "kind"), "remove it"),
    **dict.fromkeys(("authentication", "authorization"), "remove it; the kubelet trusts its cluster alone"),
    "rotateCertificates": "remove it; certificates are always rotated",
    "clusterDNS": "remove it; it follows from the service subnet and localDNS",
    "clusterDomain": "set the cluster's domain instead",
    "resolvConf": "set the node's name servers, or localDNS.resolvConf, instead",
    "podCIDR": "set the cluster's pod subnet instead",
    "registerWithTaints": "set the device's taints instead",
    **dict.fromkeys(
        ("cgroupDriver", "containerRuntimeEndpoint", "imageServiceEndpoint"), "remove it; it must match the runtime"
    ),
    **dict.fromkeys(
        ("healthzPort", "healthzBindAddress", "staticPodPath", "podLogsDir", "registerNode", "runOnce"),
        "remove it; bootstrap and upgrades rely on it",
    ),
}
# The minor that brings each field which 1.32 lacks.
_SINCE = {
    "imagePullCredentialsVerificationPolicy": 33,
    "mergeDefaultEvictionSettings": 33,
    "preloadedImagesVerificationAllowlist": 33,
    "userNamespaces": 33,
    "memoryReservationPolicy": 36,
    "tlsCurvePreferences": 36,
    "defaultPodSysctls": 37,
}


def _all(rule: Rule, names: str) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


def _by_signal(rule: Rule) -> Rule:
    disks = [f"{disk}.{what}" for disk in ("nodefs", "imagefs", "containerfs") for what in ("available", "inodesFree")]
    return map_of(rule, one_of("memory.available", "allocatableMemory.available", "pid.available", *disks))


_LONG = 2**63 - 1
_threshold = schema.matching(rf"{schema.QUANTITY}|[0-9]+(\.[0-9]+)?%", "a quantity or a percentage", "200Mi or 10%")
_reserved = map_of(quantity, one_of("cpu", "memory", "ephemeral-storage", "pid"))
_stream = record({"splitStream": boolean, "infoBufferSize": quantity})

FIELDS: dict[str, Rule] = {
    **_all(
        boolean,
        """cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler
        enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery
        failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains
        mergeDefaultEvictionSettings protectKernelDefaults seccompDefault serializeImagePulls serverTLSBootstrap
        singleProcessOOMKill""",
    ),
    **_all(
        duration,
        """cpuCFSQuotaPeriod cpuManagerReconcilePeriod containerLogMonitorInterval evictionPressureTransitionPeriod
        fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency
        nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods
        streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod""",
    ),
    **_all(
        whole(),
        """containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS kubeAPIBurst kubeAPIQPS
        maxParallelImagePulls nodeLeaseDurationSeconds podsPerCore registryBurst registryPullQPS""",
    ),
    **_all(
        text,
        """address cgroupRoot contentType kubeReservedCgroup kubeletCgroups providerID reservedSystemCPUs
        showHiddenMetricsForVersion staticPodURL systemCgroups systemReservedCgroup tlsCertFile tlsMinVersion
        tlsPrivateKeyFile volumePluginDir""",
    ),
    **_all(
        list_of(text),
        "allowedUnsafeSysctls enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites",
    ),
    **_all(map_of(text), "cpuManagerPolicyOptions defaultPodSysctls qosReserved topologyManagerPolicyOptions"),
    **_all(_by_signal(_threshold), "evictionHard evictionMinimumReclaim evictionSoft"),
    **_all(_reserved, "kubeReserved systemReserved"),
    **_all(whole(0, 100), "imageGCHighThresholdPercent imageGCLowThresholdPercent"),
    **_all(whole(0, 31), "iptablesDropBit iptablesMasqueradeBit"),
    **_all(whole(0, 65535), "port readOnlyPort"),
    **_all(whole(-1), "evictionMaxPodGracePeriod nodeStatusMaxImages"),
    "configMapAndSecretChangeDetectionStrategy": one_of("Get", "Cache", "Watch"),
    "containerLogMaxSize": quantity,
    "cpuManagerPolicy": one_of("none", "static"),
    "crashLoopBackOff": record({"maxContainerRestartPeriod": duration}),
    "evictionSoftGracePeriod": _by_signal(duration),
    "featureGates": map_of(boolean),
    "hairpinMode": one_of("promiscuous-bridge", "hairpin-veth", "none"),
    "imagePullCredentialsVerificationPolicy": one_of(
        "NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify"
    ),
    "logging": record(
        {
            "format": one_of("text", "json"),
            "flushFrequency": duration,
            "verbosity": whole(),
            "vmodule": list_of(record({"filePattern": text, "verbosity": whole()}, "filePattern")),
            "options": record({"text": _stream, "json": _stream}),
        }
    ),
    "maxOpenFiles": whole(0, _LONG),
    "maxPods": whole(1),
    "memoryManagerPolicy": one_of("None", "Static"),
    "memoryReservationPolicy": one_of("None", "TieredReservation"),
    "memorySwap": record({"swapBehavior": one_of("NoSwap", "LimitedSwap")}),
    "memoryThrottlingFactor": schema.number,
    "oomScoreAdj": whole(-1000, 1000),
    "podPidsLimit": whole(-1, _LONG),
    "reservedMemory": list_of(record({"numaNode": whole(), "limits": map_of(quantity)}, "limits")),
    "shutdownGracePeriodByPodPriority": list_of(
        record({"priority": whole(-(2**31)), "shutdownGracePeriodSeconds": whole(0, _LONG)})
    ),
    "staticPodURLHeader": map_of(list_of(text)),
    "tlsCurvePreferences": list_of(whole(1, 65535)),
    "topologyManagerPolicy": one_of("none", "best-effort", "restricted", "single-numa-node"),
    "topologyManagerScope": one_of("container", "pod"),
    "tracing": record({"endpoint": text, "samplingRatePerMillion": whole(0, 1_000_000)}),
    "userNamespaces": record({"idsPerPod": whole(1, _LONG)}),
}

overlay = record(FIELDS | {name: schema.refused("is monok8s's own to set", fix) for name, fix in OWNED.items()})


def unusable(fields: Mapping[str, Any], version: Version) -> Iterator[Fault]:
    """Finds what is well formed, but cannot take effect at that version."""
    yield from featuregates.faults(fields.get("featureGates", {}), version)
    yield from shutdown.faults(fields)
    for name, minor in _SINCE.items():
        if name in fields and version.series < (1, minor):
            yield Fault((name,), f"is unknown to the kubelet of {version}", f"remove it until the nodes run 1.{minor}")
