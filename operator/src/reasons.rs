//! The reasons that the operator gives in conditions and Events. Users match on these strings.
//!
//! Three other kinds of reason have types of their own: a remediation's `Stage`, an etcd member's
//! `KeepReason`, and the [`Cause`](sbd_api::protection::Cause) for which a node is not protected.

use sbd_api::conditions::ConditionUpdate;

sbd_api::string_enum! {
    pub enum Reason {
        // The Ready condition of an SBDConfig. An EtcdMembership uses the first three too.
        WrongNamespace = "WrongNamespace",
        Invalid = "Invalid",
        Refused = "Refused",
        NoLeader = "NoLeader",
        NoNodes = "NoNodes",
        OneNode = "OneNode",
        Protected = "Protected",
        // The SharedStorageReady condition.
        StorageClassMissing = "StorageClassMissing",
        ClaimMissing = "ClaimMissing",
        ClaimNotBound = "ClaimNotBound",
        ClaimTerminating = "ClaimTerminating",
        ClaimUnfit = "ClaimUnfit",
        DeviceRefused = "DeviceRefused",
        DeviceFailing = "DeviceFailing",
        Formatting = "Formatting",
        Shared = "Shared",
        // The other conditions of an SBDConfig.
        NotCreated = "NotCreated",
        RollingOut = "RollingOut",
        RolledOut = "RolledOut",
        PowerReady = "Wired",
        SelectorOverlap = "SelectorOverlap",
        NoOverlap = "NoOverlap",
        Storm = "Storm",
        CoolingDown = "CoolingDown",
        NoStorm = "Calm",
        // The PeersReady condition, which may also have a `PeerProblem` as its reason.
        PeersInUse = "PeersInUse",
        OperatorRollingOut = "OperatorRollingOut",
        TooFewPeers = "TooFewPeers",
        LeavingPeers = "LeavingPeers",
        // The PeerKeyReady condition.
        KeyInUse = "KeyInUse",
        KeyRotating = "KeyRotating",
        KeyLost = "KeyLost",
        KeyWriteFailed = "KeyWriteFailed",
        // The SBRStorageUnhealthy condition of a Node.
        DeviceLost = "DeviceLost",
        DeviceNotLost = "DeviceNotLost",
        // Remediations that fence nothing.
        Degraded = "Degraded",
        Reported = "Reported",
        MarkFailed = "MarkFailed",
        TooManyRemediations = "TooManyRemediations",
        // An EtcdMembership and its members.
        ApiFailed = "ApiFailed",
        BadSecret = "BadSecret",
        Unreachable = "Unreachable",
        TwoClusters = "TwoClusters",
        TooLarge = "TooLarge",
        Changing = "Changing",
        NoStaleMember = "NoStaleMember",
        DryRun = "DryRun",
        RecordFailed = "RecordFailed",
        Removing = "Removing",
        // These appear only in Events.
        Cordoned = "Cordoned",
        Fenced = "Fenced",
        Released = "Released",
        Deleted = "Deleted",
        Unfenced = "Unfenced",
        Uncordoned = "Uncordoned",
        StillDegraded = "StillDegraded",
        PowerProblem = "PowerProblem",
        WouldHaveFenced = "WouldHaveFenced",
        KeyRepaired = "KeyRepaired",
        MemberRemoved = "MemberRemoved",
        WorkloadReleased = "WorkloadReleased",
    }
}

impl Reason {
    /// A condition with this reason. `holds` is its status: `true`, `false`, or `None` for Unknown.
    pub fn condition(self, holds: impl Into<Option<bool>>, message: impl Into<String>) -> ConditionUpdate {
        ConditionUpdate::new(holds, self.as_str(), message)
    }
}
