"""The feature gates that each minor's kubelet knows. It exits on any other, and on a change to a locked one.

They are those of Kubernetes' versioned_feature_list.yaml and of client-go, as of a late patch of each minor.
"""

from collections.abc import Iterator, Mapping

from monok8s.base.schema import Fault, nearest
from monok8s.model.versions import Version

_ADDED = {
    (1, 32): """
        APIListChunking APIResponseCompression APIServerIdentity APIServerTracing APIServingWithRoutine
        AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AllAlpha AllBeta AllowDNSOnlyNodeCSR
        AllowInsecureKubeletCertificateSigningRequests AllowOverwriteTerminationGracePeriodSeconds
        AllowServiceLBStatusOnNonLB AllowUnsafeMalformedObjectDeletion AnonymousAuthConfigurableEndpoints
        AnyVolumeDataSource AppArmor AppArmorFields AuthorizeNodeWithSelectors AuthorizeWithSelectors
        BtreeWatchCache CBORServingAndStorage CPUManager CPUManagerPolicyAlphaOptions CPUManagerPolicyBetaOptions
        CPUManagerPolicyOptions CRDValidationRatcheting CSIMigrationPortworx CSIVolumeHealth ClientsAllowCBOR
        ClientsPreferCBOR CloudControllerManagerWebhook ClusterTrustBundle ClusterTrustBundleProjection
        ComponentFlagz ComponentSLIs ComponentStatusz ConcurrentWatchObjectDecode ConsistentListFromCache
        ContainerCheckpoint ContextualLogging CoordinatedLeaderElection CronJobsScheduledAnnotation
        CrossNamespaceVolumeDataSource CustomCPUCFSQuotaPeriod CustomResourceFieldSelectors DRAAdminAccess
        DRAResourceClaimDeviceStatus DevicePluginCDIDevices DisableAllocatorDualWrite DisableCloudProviders
        DisableKubeletCloudCredentialProviders DisableNodeKubeProxyVersion DynamicResourceAllocation
        EfficientWatchResumption ElasticIndexedJob EventedPLEG ExecProbeTimeout ExternalServiceAccountTokenSigner
        GracefulNodeShutdown GracefulNodeShutdownBasedOnPodPriority HPAScaleToZero HonorPVReclaimPolicy
        ImageMaximumGCAge ImageVolume InPlacePodVerticalScaling InPlacePodVerticalScalingAllocatedStatus
        InPlacePodVerticalScalingExclusiveCPUs InTreePluginPortworxUnregister InformerResourceVersion
        JobBackoffLimitPerIndex JobManagedBy JobPodFailurePolicy JobPodReplacementPolicy JobSuccessPolicy KMSv1
        KubeProxyDrainingTerminatingNodes KubeletCgroupDriverFromCRI KubeletCrashLoopBackOffMax
        KubeletFineGrainedAuthz KubeletInUserNamespace KubeletPodResourcesDynamicResources KubeletPodResourcesGet
        KubeletRegistrationGetOnExistsOnly KubeletSeparateDiskGC KubeletTracing LoadBalancerIPMode
        LocalStorageCapacityIsolationFSQuotaMonitoring LogarithmicScaleDown LoggingAlphaOptions LoggingBetaOptions
        MatchLabelKeysInPodAffinity MatchLabelKeysInPodTopologySpread MaxUnavailableStatefulSet MemoryManager
        MemoryQoS MultiCIDRServiceAllocator MutatingAdmissionPolicy NFTablesProxyMode
        NodeInclusionPolicyInPodTopologySpread NodeLogQuery NodeSwap OpenAPIEnums OrderedNamespaceDeletion
        PDBUnhealthyPodEvictionPolicy PersistentVolumeLastPhaseTransitionTime PodAndContainerStatsFromCRI
        PodDeletionCost PodDisruptionConditions PodIndexLabel PodLevelResources PodLifecycleSleepAction
        PodLifecycleSleepActionAllowZero PodLogsQuerySplitStreams PodReadyToStartContainersCondition
        PodSchedulingReadiness PortForwardWebsockets ProcMountType QOSReserved RecoverVolumeExpansionFailure
        RecursiveReadOnlyMounts RelaxedDNSSearchValidation RelaxedEnvironmentVariableValidation
        ReloadKubeletServerCertificateFile RemainingItemCount RemoteRequestHeaderUID
        ResilientWatchCacheInitialization ResourceHealthStatus RetryGenerateName RotateKubeletServerCertificate
        RuntimeClassInImageCriApi SELinuxChangePolicy SELinuxMount SELinuxMountReadWriteOncePod
        SchedulerAsyncPreemption SchedulerQueueingHints SeparateCacheWatchRPC SeparateTaintEvictionController
        ServiceAccountNodeAudienceRestriction ServiceAccountTokenJTI ServiceAccountTokenNodeBinding
        ServiceAccountTokenNodeBindingValidation ServiceAccountTokenPodNodeInfo ServiceTrafficDistribution
        SidecarContainers SizeMemoryBackedVolumes StatefulSetAutoDeletePVC StatefulSetStartOrdinal
        StorageNamespaceIndex StorageVersionAPI StorageVersionHash StorageVersionMigrator
        StrictCostEnforcementForVAP StrictCostEnforcementForWebhooks StructuredAuthenticationConfiguration
        StructuredAuthorizationConfiguration SupplementalGroupsPolicy SystemdWatchdog TopologyAwareHints
        TopologyManagerPolicyAlphaOptions TopologyManagerPolicyBetaOptions TopologyManagerPolicyOptions
        TranslateStreamCloseWebsocketRequests UnauthenticatedHTTP2DOSMitigation UnknownVersionInteroperabilityProxy
        UserNamespacesPodSecurityStandards UserNamespacesSupport VolumeAttributesClass VolumeCapacityPriority
        WatchBookmark WatchCacheInitializationPostStartHook WatchFromStorageWithoutResourceVersion WatchList
        WatchListClient WinDSR WinOverlay WindowsCPUAndMemoryAffinity WindowsGracefulNodeShutdown WindowsHostNetwork""",
    (1, 33): """
        AggregatedDiscoveryRemoveBetaType AllowParsingUserUIDFromCertAuth ContainerStopSignals DRADeviceTaints
        DRAPartitionableDevices DRAPrioritizedList DeclarativeValidation DeclarativeValidationTakeover
        DeploymentReplicaSetTerminatingReplicas DisableCPUQuotaWithExclusiveCPUs GitRepoVolumeDriver
        HPAConfigurableTolerance InOrderInformers KubeletEnsureSecretPulledImages KubeletPSI
        KubeletServiceAccountTokenForCredentialProviders LegacySidecarContainers ListFromCacheSnapshot
        MutableCSINodeAllocatableCount PodObservedGenerationTracking PodTopologyLabelsAdmission
        PreferSameTrafficDistribution ReduceDefaultCrashLoopBackOffDecay SchedulerPopFromBackoffQ
        StorageCapacityScoring StreamingCollectionEncodingToJSON StreamingCollectionEncodingToProtobuf
        StrictIPCIDRValidation""",
    (1, 34): """
        ClearingNominatedNodeNameAfterBinding ContainerRestartRules DRAConsumableCapacity DRADeviceBindingConditions
        DRAExtendedResource DRASchedulerFilterTimeout DetectCacheInconsistency EnvFiles HostnameOverride
        InPlacePodVerticalScalingExclusiveMemory KubeletPodResourcesListUseActivePods
        MatchLabelKeysInPodTopologySpreadSelectorMerge NominatedNodeNameForExpectation PodCertificateRequest
        PreventStaticPodAPIReferences ProbeHostPodSecurityStandards RelaxedServiceNameValidation
        SchedulerAsyncAPICalls SizeBasedListCostEstimate StatefulSetSemanticRevisionComparison
        StructuredAuthenticationConfigurationEgressSelector TokenRequestServiceAccountUIDValidation""",
    (1, 35): """
        AuthorizePodWebsocketUpgradeCreatePermission CRDObservedGenerationTracking CSIServiceAccountTokenSecrets
        ChangeContainerStatusOnKubeletRestart CloudControllerManagerWatchBasedRoutesReconciliation
        ConstrainedImpersonation DRADeviceTaintRules GangScheduling GenericWorkload InOrderInformersBatchProcess
        InPlacePodLevelResourcesVerticalScaling MutablePVNodeAffinity MutablePodResourcesForSuspendedJobs
        MutableSchedulingDirectivesForSuspendedJobs NodeDeclaredFeatures OpportunisticBatching
        RestartAllContainersOnContainerExits StructuredAuthenticationConfigurationJWKSMetrics
        TaintTolerationComparisonOperators UserNamespacesHostNetworkSupport VolumeLimitScaling""",
}
_REMOVED = {
    (1, 33): """
        APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AppArmor AppArmorFields
        CPUManager DisableCloudProviders DisableKubeletCloudCredentialProviders EfficientWatchResumption
        JobPodFailurePolicy KubeProxyDrainingTerminatingNodes PDBUnhealthyPodEvictionPolicy
        PersistentVolumeLastPhaseTransitionTime RemainingItemCount VolumeCapacityPriority WatchBookmark""",
    (1, 34): """
        DevicePluginCDIDevices ElasticIndexedJob LegacySidecarContainers PodDisruptionConditions
        StatefulSetStartOrdinal""",
    (1, 35): """
        AllowServiceLBStatusOnNonLB ComponentSLIs CronJobsScheduledAnnotation LoadBalancerIPMode PodIndexLabel
        ProbeHostPodSecurityStandards SizeMemoryBackedVolumes StatefulSetAutoDeletePVC StrictCostEnforcementForVAP
        StrictCostEnforcementForWebhooks UserNamespacesPodSecurityStandards""",
}
_LOCKED_ON = {
    (1, 32): """
        APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AppArmor AppArmorFields
        CPUManager ComponentSLIs CronJobsScheduledAnnotation CustomResourceFieldSelectors DevicePluginCDIDevices
        DisableCloudProviders DisableKubeletCloudCredentialProviders EfficientWatchResumption ElasticIndexedJob
        JobPodFailurePolicy KubeProxyDrainingTerminatingNodes LoadBalancerIPMode LogarithmicScaleDown MemoryManager
        PDBUnhealthyPodEvictionPolicy PersistentVolumeLastPhaseTransitionTime PodDisruptionConditions PodIndexLabel
        PodSchedulingReadiness RemainingItemCount RetryGenerateName ServiceAccountTokenJTI
        ServiceAccountTokenNodeBindingValidation ServiceAccountTokenPodNodeInfo SizeMemoryBackedVolumes
        StatefulSetAutoDeletePVC StatefulSetStartOrdinal StrictCostEnforcementForVAP
        StrictCostEnforcementForWebhooks StructuredAuthorizationConfiguration WatchBookmark""",
    (1, 33): """
        AnyVolumeDataSource BtreeWatchCache CPUManagerPolicyOptions CRDValidationRatcheting CSIMigrationPortworx
        HonorPVReclaimPolicy JobBackoffLimitPerIndex JobSuccessPolicy MatchLabelKeysInPodAffinity NFTablesProxyMode
        NodeInclusionPolicyInPodTopologySpread RecursiveReadOnlyMounts ServiceAccountTokenNodeBinding
        ServiceTrafficDistribution SidecarContainers TopologyAwareHints""",
    (1, 34): """
        APIServerTracing AnonymousAuthConfigurableEndpoints AuthorizeNodeWithSelectors AuthorizeWithSelectors
        ConsistentListFromCache JobPodReplacementPolicy KubeletCgroupDriverFromCRI KubeletTracing
        MultiCIDRServiceAllocator NodeSwap OrderedNamespaceDeletion PodLifecycleSleepAction
        PodLifecycleSleepActionAllowZero ProbeHostPodSecurityStandards RecoverVolumeExpansionFailure
        RelaxedDNSSearchValidation RelaxedEnvironmentVariableValidation ResilientWatchCacheInitialization
        SchedulerQueueingHints SeparateTaintEvictionController StreamingCollectionEncodingToJSON
        StreamingCollectionEncodingToProtobuf StructuredAuthenticationConfiguration WinDSR WinOverlay""",
    (1, 35): """
        AggregatedDiscoveryRemoveBetaType DisableAllocatorDualWrite DynamicResourceAllocation ExecProbeTimeout
        ImageMaximumGCAge InPlacePodVerticalScaling JobManagedBy PodObservedGenerationTracking
        PreferSameTrafficDistribution SupplementalGroupsPolicy SystemdWatchdog""",
}
_LOCKED_OFF = {
    (1, 32): "AllowServiceLBStatusOnNonLB",
    (1, 33): "WatchFromStorageWithoutResourceVersion",
    (1, 35): "AllowOverwriteTerminationGracePeriodSeconds",
}


def _up_to(table: Mapping[tuple[int, int], str], version: Version) -> set[str]:
    return {name for series, names in table.items() if series <= version.series for name in names.split()}


def known(version: Version) -> dict[str, bool | None]:
    """Each gate with the value that it is locked to, if any. Empty for a minor that is not listed here."""
    if version.series not in _ADDED:
        return {}
    locked = dict.fromkeys(_up_to(_LOCKED_ON, version), True) | dict.fromkeys(_up_to(_LOCKED_OFF, version), False)
    return {name: locked.get(name) for name in sorted(_up_to(_ADDED, version) - _up_to(_REMOVED, version))}


def _fix(name: str, version: Version) -> str:
    if name in _up_to(_REMOVED, version):
        return "remove it, as Kubernetes has"
    if later := next((series for series, names in _ADDED.items() if name in names.split()), None):
        return f"remove it until the nodes run {later[0]}.{later[1]}"
    near = nearest(name, known(version))
    return f"did you mean {near}?" if near else "remove it"


def faults(gates: Mapping[str, bool], version: Version) -> Iterator[Fault]:
    """One for each gate on which that version's kubelet would exit."""
    if not (table := known(version)):
        return
    for name, value in gates.items():
        place = ("featureGates", name)
        if name not in table:
            yield Fault(place, f"is unknown to the kubelet of {version}, which would exit", _fix(name, version))
        elif table[name] not in (None, value):
            yield Fault(place, f"is locked to {str(table[name]).lower()} in {version}", "remove it")
