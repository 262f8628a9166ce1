//! The name of every check.

/// One thing that the checker requires of a journal. Each is stated by exactly one `ensure!`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    // The agent as a whole, in `agent.rs`.
    SettledHostIsIdle,
    DrainEndsOrExplains,
    OnlyInjectedPanics,
    NoSecretInTrace,
    NoSecretInStore,

    // Creating and starting a container, in `starts.rs`.
    CommitBeforeDockerCall,
    DaemonsStartFirst,
    RestartWaitsForBackoff,
    StartWaitsForClient,
    DeadClientGetsItsTime,
    PauseStartsFirst,
    DependenciesStartFirst,
    ContainerRunsOnce,
    ReplicaHasNoTwin,
    ReplicasWithinMaximum,
    HostPathHasOneWriter,
    MemoryFits,
    PortHasOneHolder,

    // Stopping and killing a container, in `stops.rs`.
    StopHasReason,
    DependentsStopFirst,
    DaemonsStopLast,
    GraceBeforeKill,

    // Cgroups, addresses, interfaces and GPUs, in `resources.rs`.
    CommitBeforeNetworkAttach,
    ExitBeforeRelease,
    ResourceHasOneHolder,
    RunHasOneAddress,
    StartsInCgroup,
    StartsWithAddress,
    StartsWithInterface,
    StartsWithGpus,
    GpuHasOneHolder,
    NoResourceLeaks,

    // Rollouts and jobs, in `rollouts.rs`.
    MinimumStaysHealthy,
    ServiceOutlivesUsers,
    JobSucceedsFirst,
    JobSucceedsOnce,
    RollbackHasReason,

    // Scheduled jobs, in `schedules.rs`.
    ScheduledRunIsDue,
    NoDueTimeRunsTwice,
    NothingIsDueInDrain,

    // Releases, in `releases.rs`.
    CreatesFromRelease,
    ServiceHasOneRelease,

    // The system daemons and their tables, in `ingress.rs`.
    NamesAreUpFirst,
    SystemDaemonsStopLast,
    OnlyReadyTasksGetTraffic,
    RemovalBeforeSignal,
    RequestsBeforeSignal,
    ReadyTasksGetTraffic,
    EndedTasksGetNoTraffic,
    DrainStopsSystemDaemons,

    // CSI drivers and volumes, in `volumes.rs`.
    DriverStartsWithSocketDir,
    SocketDirOutlivesDriver,
    ProbeBeforeCsiCall,
    DriverOutlivesVolumes,
    CommitBeforeCsiCall,
    OneCsiCallAtATime,
    CsiCallHasVolumeId,
    CsiCallHasItsSecrets,
    CsiCallHasContexts,
    StagingPathIsFixed,
    AttachBeforeMount,
    StageBeforePublish,
    PublishBeforeStart,
    VolumeHasOneWriter,
    ExitBeforeUnpublish,
    UnpublishBeforeUnstage,
    UnstageBeforeDetach,
    DetachBeforeDelete,
    MountedPathIsKept,
    RecordOutlivesMounts,
    RecordOutlivesVolume,
    NoUnusedPublish,
    NoUnusedAttachment,
    VolumeCreateEnds,

    // The host once it has settled, in `outcome.rs`.
    ScriptFinishes,
    AgentIsRunning,
    DrainedHostIsEmpty,
    OnlyWantedContainersRun,
    JobHasRun,
    ReplicaCountIsMet,
    StatusShowsNoError,
    StatusShowsDrain,
    StatusShowsTasksAtRest,
    StatusShowsRunningContainers,
    OneOffWasAcknowledged,
    OneOffIsRemembered,
    OneOffEnds,
    ExitCodeIsTrue,
    StopReasonIsTrue,
    StoppedContainersAreBounded,
    StoreIsBounded,

    // The scenario itself, in `mod.rs`.
    FaultsHappen,
    ExpectationIsMet,
}
