//! The names, order and types of the hashed fields, as of Karpenter's Azure provider v1.14.

use super::Shape::{self, Bool, Duration, Int32, Int64, List, NillableDuration, PlainText, Struct, Text};

/// Tags are left out: they change in place.
pub const SPEC: Shape = Struct(
    "AKSNodeClassSpec",
    &[
        ("VNETSubnetID", Text),
        ("OSDiskSizeGB", Int32),
        ("ImageFamily", Text),
        ("FIPSMode", Text),
        ("Kubelet", KUBELET),
        ("MaxPods", Int32),
        ("Security", Struct("Security", &[("EncryptionAtHost", Bool), ("TrustedLaunch", TRUSTED_LAUNCH)])),
        ("LocalDNS", LOCAL_DNS),
        ("GPU", Struct("GPU", &[("Mode", Text)])),
        ("ArtifactStreaming", Struct("ArtifactStreaming", &[("Enabled", Bool)])),
        ("LinuxOSConfig", LINUX),
    ],
);

const KUBELET: Shape = Struct(
    "KubeletConfiguration",
    &[
        ("CPUManagerPolicy", Text),
        ("CPUCFSQuota", Bool),
        ("CPUCFSQuotaPeriod", Duration),
        ("ImageGCHighThresholdPercent", Int32),
        ("ImageGCLowThresholdPercent", Int32),
        ("TopologyManagerPolicy", Text),
        ("AllowedUnsafeSysctls", List(&Text)),
        ("ContainerLogMaxSize", Text),
        ("ContainerLogMaxFiles", Int32),
        ("PodPidsLimit", Int64),
        ("FailSwapOn", Bool),
    ],
);

const TRUSTED_LAUNCH: Shape = Struct("TrustedLaunch", &[("VTPM", Bool), ("SecureBoot", Bool)]);

const LOCAL_DNS: Shape = Struct(
    "LocalDNS",
    &[("Mode", PlainText), ("VnetDNSOverrides", List(&DNS_ZONE)), ("KubeDNSOverrides", List(&DNS_ZONE))],
);

const DNS_ZONE: Shape = Struct(
    "LocalDNSZoneOverride",
    &[
        ("Zone", PlainText),
        ("QueryLogging", PlainText),
        ("Protocol", PlainText),
        ("ForwardDestination", PlainText),
        ("ForwardPolicy", PlainText),
        ("MaxConcurrent", Int32),
        ("CacheDuration", NillableDuration),
        ("ServeStaleDuration", NillableDuration),
        ("ServeStale", PlainText),
    ],
);

const LINUX: Shape = Struct(
    "LinuxOSConfiguration",
    &[
        ("SwapFileSize", Text),
        ("Sysctls", SYSCTLS),
        ("TransparentHugePageDefrag", Text),
        ("TransparentHugePageEnabled", Text),
    ],
);

const SYSCTLS: Shape = Struct(
    "SysctlConfiguration",
    &[
        ("FsAioMaxNr", Int32),
        ("FsFileMax", Int32),
        ("FsInotifyMaxUserWatches", Int32),
        ("FsNrOpen", Int32),
        ("KernelThreadsMax", Int32),
        ("NetCoreNetdevMaxBacklog", Int32),
        ("NetCoreOptmemMax", Int32),
        ("NetCoreRmemDefault", Int32),
        ("NetCoreRmemMax", Int32),
        ("NetCoreSomaxconn", Int32),
        ("NetCoreWmemDefault", Int32),
        ("NetCoreWmemMax", Int32),
        ("NetIPv4IPLocalPortRange", Text),
        ("NetIPv4NeighDefaultGcThresh1", Int32),
        ("NetIPv4NeighDefaultGcThresh2", Int32),
        ("NetIPv4NeighDefaultGcThresh3", Int32),
        ("NetIPv4TCPFinTimeout", Int32),
        ("NetIPv4TCPKeepaliveProbes", Int32),
        ("NetIPv4TCPKeepaliveTime", Int32),
        ("NetIPv4TCPMaxSynBacklog", Int32),
        ("NetIPv4TCPMaxTwBuckets", Int32),
        ("NetIPv4TCPTwReuse", Bool),
        ("NetIPv4TCPKeepaliveIntvl", Int32),
        ("NetNetfilterNfConntrackBuckets", Int32),
        ("NetNetfilterNfConntrackMax", Int32),
        ("VMMaxMapCount", Int32),
        ("VMSwappiness", Int32),
        ("VMVfsCachePressure", Int32),
    ],
);
