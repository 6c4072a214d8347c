"""The attributes that are not one piece of text, by the schemas and their specifications.

The LDAP schemas store times, reals and most booleans as strings. Here they are what they mean.
"""


def _names(table: str) -> frozenset[str]:
    """Lower-case. A word that ends in a colon goes before each of those that follow it."""
    found, prefix = set(), ""
    for word in table.lower().split():
        if word.endswith(":"):
            prefix = word[:-1]
        else:
            found.add(prefix + word)
    return frozenset(found)


INTEGERS = _names("""
    GLUE2ComputingService: TotalJobs RunningJobs WaitingJobs StagingJobs SuspendedJobs
        PreLRMSWaitingJobs
    GLUE2ComputingEndpoint: TotalJobs RunningJobs WaitingJobs StagingJobs SuspendedJobs
        PreLRMSWaitingJobs
    GLUE2ComputingShare: MaxWallTime MaxMultiSlotWallTime MinWallTime DefaultWallTime MaxCPUTime
        MaxTotalCPUTime MinCPUTime DefaultCPUTime MaxTotalJobs MaxRunningJobs MaxWaitingJobs
        MaxPreLRMSWaitingJobs MaxUserRunningJobs MaxSlotsPerJob MaxStageInStreams
        MaxStageOutStreams MaxMainMemory GuaranteedMainMemory MaxVirtualMemory
        GuaranteedVirtualMemory MaxDiskSpace TotalJobs RunningJobs LocalRunningJobs WaitingJobs
        LocalWaitingJobs SuspendedJobs LocalSuspendedJobs StagingJobs LocalStagingJobs
        PreLRMSWaitingJobs EstimatedAverageWaitingTime EstimatedWorstWaitingTime FreeSlots
        UsedSlots RequestedSlots
    GLUE2ComputingManager: TotalPhysicalCPUs TotalLogicalCPUs TotalSlots SlotsUsedByLocalJobs
        SlotsUsedByGridJobs WorkingAreaTotal WorkingAreaFree WorkingAreaLifeTime
        WorkingAreaMultiSlotTotal WorkingAreaMultiSlotFree WorkingAreaMultiSlotLifeTime CacheTotal
        CacheFree
    GLUE2ExecutionEnvironment: TotalInstances UsedInstances UnavailableInstances PhysicalCPUs
        LogicalCPUs CPUClockSpeed MainMemorySize VirtualMemorySize
    GLUE2ApplicationEnvironment: MaxSlots MaxJobs MaxUserSeats FreeSlots FreeJobs FreeUserSeats
    GLUE2ComputingActivity: ExitCode WaitingPosition RequestedTotalWallTime RequestedTotalCPUTime
        RequestedSlots UsedTotalWallTime UsedTotalCPUTime UsedMainMemory
    GLUE2StorageServiceCapacity: TotalSize FreeSize UsedSize ReservedSize
    GLUE2StorageShareCapacity: TotalSize FreeSize UsedSize ReservedSize
    GLUE2StorageShare: DefaultLifeTime MaximumLifeTime
    GLUE2: UserDomainLevel StorageAccessProtocolMaxStreams DataStoreTotalSize DataStoreFreeSize
        DataStoreUsedSize ToComputingServiceBandwidth EntityValidity
    GlueCEState: TotalJobs RunningJobs WaitingJobs WorstResponseTime EstimatedResponseTime
        FreeCPUs FreeJobSlots
    GlueCEPolicy: MaxWallClockTime MaxCPUTime MaxTotalJobs MaxRunningJobs Priority
        AssignedJobSlots MaxObtainableWallClockTime MaxObtainableCPUTime MaxWaitingJobs
        MaxSlotsPerJob
    GlueHost: ArchitectureSMPSize ProcessorClockSpeed ProcessorCacheL1 ProcessorCacheL1I
        ProcessorCacheL1D ProcessorCacheL2 MainMemoryRAMSize MainMemoryRAMAvailable
        MainMemoryVirtualSize MainMemoryVirtualAvailable BenchmarkSI00 BenchmarkSF00
        NetworkAdapterMTU ProcessorLoadLast1Min ProcessorLoadLast5Min ProcessorLoadLast15Min
        SMPLoadLast1Min SMPLoadLast5Min SMPLoadLast15Min LocalFileSystemSize
        LocalFileSystemAvailableSpace RemoteFileSystemSize RemoteFileSystemAvailableSpace
        StorageDeviceTransferRate StorageDeviceSize StorageDeviceAvailableSpace FileSize
        FileLatency
    GlueSE: Port SizeTotal SizeFree StateCurrentIOLoad AccessProtocolPort AccessProtocolAccessTime
        AccessProtocolMaxStreams TotalOnlineSize UsedOnlineSize TotalNearlineSize UsedNearlineSize
    GlueSL: LocalFileSystemSize LocalFileSystemAvailableSpace RemoteFileSystemSize
        RemoteFileSystemAvailableSpace FileSize FileLatency DirectorySize DirectoryLatency
        PerformanceMaxIOCapacity
    GlueSA: TotalOnlineSize UsedOnlineSize FreeOnlineSize ReservedOnlineSize TotalNearlineSize
        UsedNearlineSize FreeNearlineSize ReservedNearlineSize PolicyMaxFileSize PolicyMinFileSize
        PolicyMaxData PolicyMaxNumFiles PolicyMaxPinDuration PolicyQuota StateAvailableSpace
        StateUsedSpace
    Glue: CEInfoTotalCPUs SubClusterPhysicalCPUs SubClusterLogicalCPUs SchemaVersionMajor
        SchemaVersionMinor CEInfoGatekeeperPort
    nordugrid-cluster-: nodememory totalcpus sessiondir-free sessiondir-total cache-free
        cache-total totaljobs usedcpus queuedjobs sessiondir-lifetime prelrmsqueued
    nordugrid-queue-: running queued maxrunning maxqueuable maxuserrun maxcputime mincputime
        defaultcputime totalcpus nodememory gridrunning gridqueued prelrmsqueued localqueued
        maxwalltime minwalltime defaultwalltime maxtotalcputime
    nordugrid-job-: reqcputime queuerank usedcputime usedwalltime usedmem reqwalltime cpucount
        exitcode
    nordugrid-se-: freespace totalspace
    nordugrid-: authuser-diskspace authuser-queuelength
    Mds-: Service-port
""")
REALS = _names("""
    GLUE2ExecutionEnvironment: CPUTimeScalingFactor WallTimeScalingFactor
    GLUE2: LocationLatitude LocationLongitude BenchmarkValue
    Glue: SiteLatitude SiteLongitude
""")
BOOLEANS = _names("""
    GLUE2ComputingShare: Preemption
    GLUE2ComputingManager: Reservation BulkSubmission Homogeneous WorkingAreaShared
        WorkingAreaGuaranteed
    GLUE2ExecutionEnvironment: VirtualMachine ConnectivityIn ConnectivityOut
    GLUE2: AdminDomainDistributed
    GlueCEPolicy: Preemption
    GlueHost: NetworkAdapterOutboundIP NetworkAdapterInboundIP LocalFileSystemReadOnly
        RemoteFileSystemReadOnly
    GlueSL: LocalFileSystemReadOnly RemoteFileSystemReadOnly
    nordugrid-cluster-: homogeneity
    nordugrid-queue-: homogeneity
""")
TIMES = _names("""
    GLUE2ApplicationEnvironment: RemovalDate
    GLUE2ComputingActivity: SubmissionTime ComputingManagerSubmissionTime StartTime
        ComputingManagerEndTime EndTime WorkingAreaEraseTime ProxyExpirationTime
    GLUE2Endpoint: StartTime DowntimeAnnounce DowntimeStart DowntimeEnd
    GLUE2: EntityCreationTime
    Glue: ServiceStartTime
    nordugrid-cluster-: credentialexpirationtime
    nordugrid-job-: submissiontime sessiondirerasetime proxyexpirationtime completiontime
    Mds-: validfrom validto keepto
""")
LISTS = _names("""
    GLUE2ComputingEndpoint: JobDescription
    GLUE2ComputingShare: Tag ComputingEndpointForeignKey ExecutionEnvironmentForeignKey
    GLUE2ComputingManager: NetworkInfo
    GLUE2ExecutionEnvironment: NetworkInfo
    GLUE2ApplicationEnvironment: BestBenchmark ExecutionEnvironmentForeignKey
    GLUE2ComputingActivity: State RestartState Error RequestedApplicationEnvironment ExecutionNode
    GLUE2StorageShareCapacity: StorageShareForeignKey
    GLUE2StorageShare: AccessMode RetentionPolicy StorageEndpointForeignKey DataStoreForeignKey
    GLUE2Endpoint: Capability InterfaceExtension WSDL SupportedProfile Semantics TrustedCA
    GLUE2Service: Capability StatusInfo AdminDomainForeignKey ServiceForeignKey
    GLUE2: EntityOtherInfo ExtensionEntityForeignKey LocationServiceForeignKey
        LocationDomainForeignKey ContactServiceForeignKey ContactDomainForeignKey DomainWWW
        AdminDomainOwner AdminDomainAdminDomainForeignKey UserDomainUserManager UserDomainMember
        UserDomainUserDomainForeignKey ShareEndpointForeignKey ShareResourceForeignKey
        ActivityActivityForeignKey PolicyRule PolicyUserDomainForeignKey
        AccessPolicyEndpointForeignKey MappingPolicyShareForeignKey
        ToComputingServiceStorageAccessProtocolForeignKey
    GlueHost: ApplicationSoftwareRunTimeEnvironment LocalFileSystemClient RemoteFileSystemServer
    GlueSE: HostingSL AccessProtocolSupportedSecurity AccessProtocolCapability
        ControlProtocolCapability
    GlueSL: Service LocalFileSystemClient
    GlueSA: Capability AccessControlBaseRule
    Glue: CECapability CEInfoContactString CEAccessControlBaseRule ClusterService
        CESEBindGroupSEUniqueID CESEBindMountInfo CESEBindWeight ChunkKey ForeignKey ServiceOwner
        ServiceAccessControlRule ServiceAccessControlBaseRule SiteSponsor SiteOtherInfo
        VOInfoAccessControlBaseRule
    nordugrid-cluster-: support opsys runtimeenvironment localse middleware owner nodeaccess
        interactive-contactstring benchmark trustedca acl
    nordugrid-queue-: opsys benchmark acl
    nordugrid-job-: comment runtimeenvironment executionnodes clientsoftware
    nordugrid-se-: url authuser location owner issuerca middleware trustedca acl
    nordugrid-: rc-authuser rc-location rc-owner rc-issuerca
    Mds-: Service-protocol Service-Ldap-suffix Service-Ldap-timeout Service-Ldap-sizelimit
        Service-Ldap-cachettl Service-Ldap-ttl Reg-status Bind-Method-servers
""")
