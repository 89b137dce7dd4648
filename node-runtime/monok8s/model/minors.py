"""What differs between the minors of Kubernetes, as one record each.

The programs that a release is built from are pinned in image/*.json, where a new pin changes only the ids of the
releases that hold it.
"""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

from monok8s.model.versions import Version

_NEAR_END = timedelta(days=90)


class KubernetesMinor(NamedTuple):
    # The patch that an upgrade passes through, unless image/versions.json pins packages of the minor.
    patch: Version
    # The Kubernetes project makes no release of it after this day.
    end_of_life: date
    # Its series of etcd, at the oldest patch that `upstream` takes. The image that kubeadm names may lack etcdutl, or
    # be unsafe to upgrade.
    etcd_tag: str
    # What several members must run before they move to this minor's series of etcd.
    lowest_etcd_before: Version | None = None
    # Flags that the minor before still took, by program. Those of etcd go with the minor that brings its new series.
    removed_flags: Mapping[str, str] = {}
    # kubeadm has feature gates of its own.
    removed_kubeadm_gates: str = ""
    # Feature gates, as they differ from the minor before, by Kubernetes' versioned_feature_list.yaml and client-go.
    added_gates: str = ""
    removed_gates: str = ""
    gates_locked_on: str = ""
    gates_locked_off: str = ""

    @property
    def series(self) -> tuple[int, int]:
        return self.patch.series

    @property
    def etcd_series(self) -> str:
        return self.etcd_tag.rpartition(".")[0]


ALL = (
    KubernetesMinor(
        patch=Version.parse("1.32.3"),
        end_of_life=date(2026, 2, 28),
        etcd_tag="3.5.33-0",
        added_gates="""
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
            WatchListClient WinDSR WinOverlay WindowsCPUAndMemoryAffinity WindowsGracefulNodeShutdown WindowsHostNetwork
        """,
        gates_locked_on="""
            APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AppArmor AppArmorFields
            CPUManager ComponentSLIs CronJobsScheduledAnnotation CustomResourceFieldSelectors DevicePluginCDIDevices
            DisableCloudProviders DisableKubeletCloudCredentialProviders EfficientWatchResumption ElasticIndexedJob
            JobPodFailurePolicy KubeProxyDrainingTerminatingNodes LoadBalancerIPMode LogarithmicScaleDown MemoryManager
            PDBUnhealthyPodEvictionPolicy PersistentVolumeLastPhaseTransitionTime PodDisruptionConditions PodIndexLabel
            PodSchedulingReadiness RemainingItemCount RetryGenerateName ServiceAccountTokenJTI
            ServiceAccountTokenNodeBindingValidation ServiceAccountTokenPodNodeInfo SizeMemoryBackedVolumes
            StatefulSetAutoDeletePVC StatefulSetStartOrdinal StrictCostEnforcementForVAP
            StrictCostEnforcementForWebhooks StructuredAuthorizationConfiguration WatchBookmark
        """,
        gates_locked_off="AllowServiceLBStatusOnNonLB",
    ),
    KubernetesMinor(
        patch=Version.parse("1.33.6"),
        end_of_life=date(2026, 6, 28),
        etcd_tag="3.5.33-0",
        removed_flags={"kube-apiserver": "--cloud-config --cloud-provider"},
        removed_kubeadm_gates="EtcdLearnerMode",
        added_gates="""
            AggregatedDiscoveryRemoveBetaType AllowParsingUserUIDFromCertAuth ContainerStopSignals DRADeviceTaints
            DRAPartitionableDevices DRAPrioritizedList DeclarativeValidation DeclarativeValidationTakeover
            DeploymentReplicaSetTerminatingReplicas DisableCPUQuotaWithExclusiveCPUs GitRepoVolumeDriver
            HPAConfigurableTolerance InOrderInformers KubeletEnsureSecretPulledImages KubeletPSI
            KubeletServiceAccountTokenForCredentialProviders LegacySidecarContainers ListFromCacheSnapshot
            MutableCSINodeAllocatableCount PodObservedGenerationTracking PodTopologyLabelsAdmission
            PreferSameTrafficDistribution ReduceDefaultCrashLoopBackOffDecay SchedulerPopFromBackoffQ
            StorageCapacityScoring StreamingCollectionEncodingToJSON StreamingCollectionEncodingToProtobuf
            StrictIPCIDRValidation
        """,
        removed_gates="""
            APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AppArmor AppArmorFields
            CPUManager DisableCloudProviders DisableKubeletCloudCredentialProviders EfficientWatchResumption
            JobPodFailurePolicy KubeProxyDrainingTerminatingNodes PDBUnhealthyPodEvictionPolicy
            PersistentVolumeLastPhaseTransitionTime RemainingItemCount VolumeCapacityPriority WatchBookmark
        """,
        gates_locked_on="""
            AnyVolumeDataSource BtreeWatchCache CPUManagerPolicyOptions CRDValidationRatcheting CSIMigrationPortworx
            HonorPVReclaimPolicy JobBackoffLimitPerIndex JobSuccessPolicy MatchLabelKeysInPodAffinity NFTablesProxyMode
            NodeInclusionPolicyInPodTopologySpread RecursiveReadOnlyMounts ServiceAccountTokenNodeBinding
            ServiceTrafficDistribution SidecarContainers TopologyAwareHints
        """,
        gates_locked_off="WatchFromStorageWithoutResourceVersion",
    ),
    KubernetesMinor(
        patch=Version.parse("1.34.3"),
        end_of_life=date(2026, 10, 27),
        etcd_tag="3.6.14-0",
        # Before 3.5.26, members that were removed can return in 3.6 and cost it the quorum.
        lowest_etcd_before=Version(3, 5, 26),
        removed_flags={
            "kubelet": "--cloud-config --register-schedulable",
            "etcd": """
                --enable-v2 --experimental-enable-v2v3 --proxy --proxy-dial-timeout --proxy-failure-wait
                --proxy-read-timeout --proxy-refresh-interval --proxy-write-timeout
            """,
        },
        added_gates="""
            ClearingNominatedNodeNameAfterBinding ContainerRestartRules DRAConsumableCapacity DRADeviceBindingConditions
            DRAExtendedResource DRASchedulerFilterTimeout DetectCacheInconsistency EnvFiles HostnameOverride
            InPlacePodVerticalScalingExclusiveMemory KubeletPodResourcesListUseActivePods
            MatchLabelKeysInPodTopologySpreadSelectorMerge NominatedNodeNameForExpectation PodCertificateRequest
            PreventStaticPodAPIReferences ProbeHostPodSecurityStandards RelaxedServiceNameValidation
            SchedulerAsyncAPICalls SizeBasedListCostEstimate StatefulSetSemanticRevisionComparison
            StructuredAuthenticationConfigurationEgressSelector TokenRequestServiceAccountUIDValidation
        """,
        removed_gates="""
            DevicePluginCDIDevices ElasticIndexedJob LegacySidecarContainers PodDisruptionConditions
            StatefulSetStartOrdinal
        """,
        gates_locked_on="""
            APIServerTracing AnonymousAuthConfigurableEndpoints AuthorizeNodeWithSelectors AuthorizeWithSelectors
            ConsistentListFromCache JobPodReplacementPolicy KubeletCgroupDriverFromCRI KubeletTracing
            MultiCIDRServiceAllocator NodeSwap OrderedNamespaceDeletion PodLifecycleSleepAction
            PodLifecycleSleepActionAllowZero ProbeHostPodSecurityStandards RecoverVolumeExpansionFailure
            RelaxedDNSSearchValidation RelaxedEnvironmentVariableValidation ResilientWatchCacheInitialization
            SchedulerQueueingHints SeparateTaintEvictionController StreamingCollectionEncodingToJSON
            StreamingCollectionEncodingToProtobuf StructuredAuthenticationConfiguration WinDSR WinOverlay
        """,
    ),
    KubernetesMinor(
        patch=Version.parse("1.35.12"),
        end_of_life=date(2027, 2, 28),
        etcd_tag="3.6.14-0",
        removed_flags={"kubelet": "--pod-infra-container-image"},
        removed_kubeadm_gates="WaitForAllControlPlaneComponents",
        added_gates="""
            AuthorizePodWebsocketUpgradeCreatePermission CRDObservedGenerationTracking CSIServiceAccountTokenSecrets
            ChangeContainerStatusOnKubeletRestart CloudControllerManagerWatchBasedRoutesReconciliation
            ConstrainedImpersonation DRADeviceTaintRules GangScheduling GenericWorkload InOrderInformersBatchProcess
            InPlacePodLevelResourcesVerticalScaling MutablePVNodeAffinity MutablePodResourcesForSuspendedJobs
            MutableSchedulingDirectivesForSuspendedJobs NodeDeclaredFeatures OpportunisticBatching
            RestartAllContainersOnContainerExits StructuredAuthenticationConfigurationJWKSMetrics
            TaintTolerationComparisonOperators UserNamespacesHostNetworkSupport VolumeLimitScaling
        """,
        removed_gates="""
            AllowServiceLBStatusOnNonLB ComponentSLIs CronJobsScheduledAnnotation LoadBalancerIPMode PodIndexLabel
            ProbeHostPodSecurityStandards SizeMemoryBackedVolumes StatefulSetAutoDeletePVC StrictCostEnforcementForVAP
            StrictCostEnforcementForWebhooks UserNamespacesPodSecurityStandards
        """,
        gates_locked_on="""
            AggregatedDiscoveryRemoveBetaType DisableAllocatorDualWrite DynamicResourceAllocation ExecProbeTimeout
            ImageMaximumGCAge InPlacePodVerticalScaling JobManagedBy PodObservedGenerationTracking
            PreferSameTrafficDistribution SupplementalGroupsPolicy SystemdWatchdog
        """,
        gates_locked_off="AllowOverwriteTerminationGracePeriodSeconds",
    ),
    KubernetesMinor(
        patch=Version.parse("1.36.8"),
        end_of_life=date(2027, 6, 28),
        etcd_tag="3.6.14-0",
        removed_kubeadm_gates="ControlPlaneKubeletLocalMode",
        added_gates="""
            AllowServiceExternalIPs AtomicFIFO CRIListStreaming ClientsAllowCARotation ClientsAllowTLSCacheGC
            ControllerManagerReleaseLeaderElectionLockOnExit DRAListTypeAttributes DRANodeAllocatableResources
            DRAResourceClaimGranularStatusAuthorization DRAResourcePoolStatus DRAWorkloadResourceClaims
            DeclarativeValidationBeta ExtendWebSocketsToKubelet ImageVolumeWithDigest
            InPlacePodVerticalScalingInitContainers ManifestBasedAdmissionControlConfig NativeHistograms
            PLEGOnDemandRelist PersistentVolumeClaimUnusedSinceTime PodLevelResourceManagers PodsAPI
            ReloadKubeletClientCAFile ResourceHealthStatusMessage ServiceCIDRStatusFieldWiping ShardedListAndWatch
            StaleControllerConsistencyDaemonSet StaleControllerConsistencyJob StaleControllerConsistencyReplicaSet
            StaleControllerConsistencyStatefulSet TopologyAwareWorkloadScheduling UnlockWhileProcessingFIFO
            WorkloadAwarePreemption WorkloadWithJob
        """,
        removed_gates="""
            CSIMigrationPortworx HonorPVReclaimPolicy InPlacePodVerticalScalingAllocatedStatus
            InTreePluginPortworxUnregister MemoryManager ServiceTrafficDistribution StructuredAuthorizationConfiguration
            TopologyAwareHints WatchFromStorageWithoutResourceVersion
        """,
        gates_locked_on="""
            CSIServiceAccountTokenSecrets DRAAdminAccess DeclarativeValidation DisableNodeKubeProxyVersion
            ExternalServiceAccountTokenSigner ImageVolume InOrderInformers KubeletFineGrainedAuthz KubeletPSI
            KubeletPodResourcesDynamicResources KubeletPodResourcesGet MutableCSINodeAllocatableCount NodeLogQuery
            ProcMountType SELinuxChangePolicy SELinuxMountReadWriteOncePod TopologyManagerPolicyOptions
            UserNamespacesSupport VolumeAttributesClass
        """,
        gates_locked_off="GitRepoVolumeDriver SeparateCacheWatchRPC",
    ),
    KubernetesMinor(
        patch=Version.parse("1.37.3"),
        end_of_life=date(2027, 10, 28),
        etcd_tag="3.7.0-0",
        lowest_etcd_before=Version(3, 6, 11),
        removed_flags={
            "kube-controller-manager": "--concurrent-service-syncs",
            "kubelet": """
                --application-metrics-count-limit --boot-id-file --container-hints --containerd --containerd-namespace
                --enable-load-reader --event-storage-age-limit --event-storage-event-limit
                --global-housekeeping-interval --log-cadvisor-usage --machine-id-file --storage-driver-buffer-duration
                --storage-driver-db --storage-driver-host --storage-driver-password --storage-driver-secure
                --storage-driver-table --storage-driver-user
            """,
            "etcd": """
                --discovery --discovery-proxy --experimental-bootstrap-defrag-threshold-megabytes
                --experimental-compact-hash-check-enabled --experimental-compact-hash-check-time
                --experimental-compaction-batch-limit --experimental-compaction-sleep-interval
                --experimental-corrupt-check-time --experimental-distributed-tracing-address
                --experimental-distributed-tracing-instance-id --experimental-distributed-tracing-sampling-rate
                --experimental-distributed-tracing-service-name --experimental-downgrade-check-time
                --experimental-enable-distributed-tracing --experimental-enable-lease-checkpoint
                --experimental-enable-lease-checkpoint-persist --experimental-initial-corrupt-check
                --experimental-memory-mlock --experimental-peer-skip-client-san-verification
                --experimental-snapshot-catchup-entries --experimental-stop-grpc-service-on-defrag
                --experimental-txn-mode-write-with-shared-buffer --experimental-warning-apply-duration
                --experimental-warning-unary-request-duration --experimental-watch-progress-notify-interval
            """,
        },
        removed_kubeadm_gates="NodeLocalCRISocket PublicKeysECDSA",
        added_gates="""
            APIServerWebhookAuthenticationToken AtomicWriteVolumeUserFields CompositePodGroup
            ConsistentListFromCacheSkipTimeoutFallback DRADerivedAttributes DRADeviceCompatibilityGroups
            DRAFractionalCapacityRange DRAOptionalNodeOperations DRAPartitionableDevicesType DefaultPodSysctls
            EmptyDirVolumeMode EtcdRangeStream EvictionRequestAPI ExcludeAdmissionWebhookVirtualResources
            GRPCContainerProbeTLS H2CContainerProbe HPAGeneration HPAOptimizedSelectorStore HugepageAwareEviction
            InPlacePodVerticalScalingMemoryBackedVolumes InPlacePodVerticalScalingSchedulerPreemption
            InterPodAffinityHostnameFastPath KubeProxyIPVS KubeProxyNFTablesLocalhostNodePorts
            KubeletAllocatedPodsEndpoint NFTablesNetlink NodeControllerLeaseCircuitBreaker NodeLifecycleConditions
            PodGroupPreemptionPolicy PodLevelResourcesFixDefaulting PodLevelResourcesFixKubeletQOSClass
            SchedulerPreQueueingHints StaleControllerConsistencyHPA StatefulSetRecreateStrategy VolumeBindMountOptions
            WatchListCompression WebhookRoundTripLoadBalancing
        """,
        removed_gates="""
            APIServerTracing AnonymousAuthConfigurableEndpoints AnyVolumeDataSource AuthorizeNodeWithSelectors
            AuthorizeWithSelectors BtreeWatchCache ConsistentListFromCache GangScheduling JobBackoffLimitPerIndex
            JobPodReplacementPolicy JobSuccessPolicy LogarithmicScaleDown OrderedNamespaceDeletion
            PodLifecycleSleepAction PodLifecycleSleepActionAllowZero PreventStaticPodAPIReferences
            RelaxedDNSSearchValidation ResilientWatchCacheInitialization RetryGenerateName SchedulerQueueingHints
            SidecarContainers StreamingCollectionEncodingToJSON StreamingCollectionEncodingToProtobuf
            StructuredAuthenticationConfiguration WorkloadAwarePreemption
        """,
        gates_locked_on="""
            DRAExtendedResource DRAPrioritizedList DRAResourceClaimDeviceStatus DisableCPUQuotaWithExclusiveCPUs
            HPAConfigurableTolerance HostnameOverride InPlacePodVerticalScalingInitContainers NodeDeclaredFeatures
            PLEGOnDemandRelist PodReadyToStartContainersCondition RelaxedServiceNameValidation
            WatchCacheInitializationPostStartHook
        """,
        gates_locked_off="DeclarativeValidationTakeover",
    ),
)


def of(version: Version) -> KubernetesMinor | None:
    return next((minor for minor in ALL if minor.series == version.series), None)


def up_to(version: Version) -> list[KubernetesMinor]:
    """The version's minor, and all before it."""
    return [minor for minor in ALL if minor.series <= version.series]


def support_warning(version: Version, today: date) -> str:
    """Empty unless the version's minor is past its end of life, or near it."""
    if not (minor := of(version)) or today < minor.end_of_life - _NEAR_END:
        return ""
    lasting = [later.patch.bare for later in ALL if today < later.end_of_life - _NEAR_END]
    fix = f"raise `version`, as to {lasting[0]}" if lasting else "update monok8s, and then raise `version`"
    ends = "reached" if today > minor.end_of_life else "reaches"
    name = "Kubernetes {}.{}".format(*minor.series)
    return f"{name} {ends} its end of life on {minor.end_of_life}, and gets no security fixes after that; {fix}"
