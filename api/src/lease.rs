//! The records that are stored as annotations on a node's Lease. That Lease has the node's name, and is in
//! the operator's namespace.
//!
//! Each annotation holds one [`record`] (JSON with a version number), and has one writer. A reader treats a
//! record that it cannot decode as missing.

use crate::AgentReason;
use crate::names::ours;
use crate::peers::{self, PeerReportField};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use sbd_protocol::remediation::Strikes;
use sbd_protocol::{BootId, DeviceId, LeasePromise, record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub use crate::boot_history::{BootState, LastBoot, LastBootReport, Silence, Silences};
pub use sbd_protocol::observer::{Finding, MAX_FINDINGS};

/// The maximum number of slots that one drill tests, so that its result fits in a record. See [`FromSlot`].
pub const MAX_DRILLED: usize = 2048;

/// A record that is stored in the Lease annotation `KEY`.
pub trait Annotation: Serialize + DeserializeOwned {
    const KEY: &'static str;

    /// Returns `None` if the annotation is missing or cannot be decoded.
    fn read(lease: &Lease) -> Option<Self> {
        record::decode(lease.annotations().get(Self::KEY)?).ok()
    }

    fn encode(&self) -> String {
        record::encode(self)
    }
}

/// Implements [`Annotation`] for each record, with the given key.
macro_rules! annotation_keys {
    ($($record:ty => $key:expr,)+) => {
        $(impl Annotation for $record {
            const KEY: &'static str = $key;
        })+
    };
}

annotation_keys! {
    Assignment => ours!("assignment"),
    Order => ours!("order"),
    Drained => ours!("drained"),
    Capabilities => ours!("report"),
    AgentInfo => ours!("report"),
    ResetNotice => ours!("report"),
    Silences => ours!("report"),
    LastBootReport => ours!("report"),
    PeerReportField => ours!("report"),
    Strikes => ours!("strikes"),
    LeasePromise => ours!("promise"),
    Report => ours!("report"),
    Drill => ours!("drill"),
    DrillResult => ours!("drill-result"),
    PowerCheck => ours!("power-check"),
    Admission => ours!("admission"),
}

/// The decoded records of one node's Lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLease {
    pub resource_version: String,
    pub assignment: Option<Assignment>,
    /// The boot that has been ordered to end.
    pub order: Option<BootId>,
    /// How many orders the node has had recently.
    pub strikes: Strikes,
    /// The agent's latest promise. One that names another node is ignored. A proof also needs the witnesses that
    /// it names, so an observer must use [`peers::read_promise`].
    pub promise: Option<LeasePromise>,
    pub report: Option<Report>,
    pub power_check: Option<PowerCheck>,
}

impl From<&Lease> for NodeLease {
    fn from(lease: &Lease) -> Self {
        Self {
            resource_version: lease.resource_version().unwrap_or_default(),
            assignment: Assignment::read(lease),
            order: Order::read(lease).map(|order| order.boot),
            strikes: Strikes::read(lease).unwrap_or_default(),
            promise: peers::read_promise(lease).map(|record| record.promise),
            report: Report::read(lease),
            power_check: PowerCheck::read(lease),
        }
    }
}

/// The node's config, slot and roles. The operator writes this record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// The name of the node's SBDConfig. `None` tells the agent to disarm and stop its heartbeats. The slot
    /// stays reserved for the node.
    pub config: Option<String>,
    /// The number of the node's slot on the SBD device.
    pub slot: u16,
    #[serde(default)]
    pub maintenance: bool,
    /// Whether this agent must read the other nodes' heartbeats, and prove their deaths.
    #[serde(default)]
    pub observer: bool,
    /// The device that this agent may format, if it finds it blank.
    pub format: Option<DeviceId>,
}

/// The instruction that `boot` must end. The operator writes this record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub boot: BootId,
}

/// Says that someone other than the operator has cordoned the node, and that `boot` runs no workloads. The
/// agent then disarms when the node shuts down. The operator writes this record, and removes it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drained {
    pub boot: BootId,
}

/// What an agent can do that one of the first release cannot. The agent writes these fields into its
/// [`Report`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Capabilities {
    /// The agent can start beside another one on its node, and take the running watchdog over from it.
    pub can_hand_over: bool,
}

/// An agent's announcement that it is resetting its node, which lets a release begin sooner. It writes this field
/// into its [`Report`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ResetNotice {
    /// The agent writes to `sysrq-trigger` next. If it still runs after that, it removes this field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_resetting: bool,
}

impl ResetNotice {
    pub fn is_on(lease: &Lease) -> bool {
        Self::read(lease).is_some_and(|notice| notice.is_resetting)
    }
}

/// What an agent tells `sbdctl` about itself. It writes these fields into its [`Report`]. An agent of the first
/// release writes neither.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentInfo {
    /// The agent's release. A record's own field `version` is that of its format.
    #[serde(rename = "agentVersion")]
    pub version: Option<String>,
    /// In detect-only mode, why the agent could not arm its watchdog if it were allowed to.
    pub arming_problem: Option<String>,
}

/// The result of the last time that the node's fence agent was asked for the power state. The operator
/// writes this record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PowerCheck {
    /// A digest of the fence agent and the parameters that were checked.
    pub tried: String,
    /// When the check was made.
    pub unix_seconds: i64,
    pub problem: Option<String>,
    /// The power was reported off while the node was running, so the parameters name another machine. This
    /// stays set until the node's machine is given other parameters or another Secret.
    pub is_miswired: bool,
}

/// The version of a remediation that the operator is about to let past the brakes. The operator writes this
/// record on a separate Lease, which belongs to no node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
}

/// A request that an observer send a harmless test message to every node of its config. `sbdctl` writes
/// this record on the observer's Lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drill {
    pub id: String,
}

/// An observer's answer to the [`Drill`] with the same `id`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrillResult {
    pub id: String,
    /// For each slot, the milliseconds until its node answered, or 0 if it did not. It has at most
    /// [`MAX_DRILLED`] entries.
    pub round_trip_ms: Vec<u32>,
    /// Why the drill could not be run.
    pub problem: Option<String>,
}

/// A [`Drill`] or a [`DrillResult`] that is about the [`MAX_DRILLED`] slots from `first_slot` on. An observer of the
/// first release always begins at slot 0, and its result says so by having no such field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FromSlot<T> {
    #[serde(flatten)]
    pub record: T,
    #[serde(default)]
    pub first_slot: u16,
}

impl<T> FromSlot<T> {
    pub fn new(first_slot: u16, record: T) -> Self {
        Self { record, first_slot }
    }

    /// Returns the place of a slot in [`DrillResult::round_trip_ms`], or `None` if this drill does not test it.
    pub fn index_of(&self, slot: u16) -> Option<usize> {
        slot.checked_sub(self.first_slot).map(usize::from).filter(|&index| index < MAX_DRILLED)
    }
}

impl<T: Annotation> Annotation for FromSlot<T> {
    const KEY: &'static str = T::KEY;
}

/// The agent's own status, which it writes with each promise. No proof depends on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// Whether the agent is armed, or why it is not, as the string of an [`AgentReason`].
    pub reason: String,
    pub message: String,
    pub device: DeviceState,
    /// What is wrong with the device, as a sentence. A device that is `Ok` may still have a problem.
    pub device_problem: Option<String>,
    pub watchdog: Option<WatchdogReport>,
    /// The nodes that this observer found dead, silent or unprovable, by slot. It is `None` unless the
    /// agent is an observer that can read the device.
    pub findings: Option<BTreeMap<u16, Finding>>,
    pub stalls: Stalls,
    pub crashes: Crashes,
}

impl Report {
    /// The reason in the last report of an agent that was told to stop.
    pub const STOPPED: &str = AgentReason::Stopped.as_str();

    pub fn has_reason(&self, reason: AgentReason) -> bool {
        self.reason == reason.as_str()
    }
}

crate::string_enum! {
    /// The state of the SBD device, as one agent sees it.
    #[derive(Default, Serialize, Deserialize)]
    pub enum DeviceState {
        Ok = "Ok",
        /// The device is missing or empty, and could be formatted.
        Blank = "Blank",
        /// The device holds other data, so the agent does not write to it.
        Refused = "Refused",
        /// Reads or writes fail or hang.
        Failing = "Failing",
        /// The config has no SBD device.
        Unused = "Unused",
        #[default]
        #[serde(other)]
        Unknown = "Unknown",
    }
}

/// What the agent knows about its node's watchdog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WatchdogReport {
    /// The name that the driver gives itself, such as `iTCO_wdt`.
    pub identity: String,
    /// Whether the driver says that the watchdog caused the last reset. Many drivers cannot tell.
    pub ended_last_boot: bool,
    pub warning: Option<String>,
}

/// The longest times that the agent could not reach the device, the API, or both, since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stalls {
    pub device_ms: u64,
    pub api_ms: u64,
    pub both_ms: u64,
}

/// Crash-loop detection. An agent that crashes while armed resets its node, so the count is kept on the
/// Lease, where the agent finds it after the reset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Crashes {
    /// The UID of the agent's pod. A new pod starts the count again from 0.
    pub pod: String,
    /// How many boots in a row have ended while `shaky` was set.
    pub boots: u8,
    /// The agent armed or restarted a short time ago, so a reset now counts as a crash.
    pub shaky: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_protocol::observer::NoProofReason;
    use std::fmt::Debug;

    const BOOT: BootId = BootId::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef);

    fn assert_golden<T: Annotation + PartialEq + Debug>(value: T, text: &str) {
        assert_eq!(value.encode(), text);
        assert_eq!(record::decode(text), Ok(value));
    }

    #[test]
    fn the_operators_records_keep_their_bytes() {
        assert_golden(Order { boot: BOOT }, r#"{"version":1,"boot":"01234567-89ab-cdef-0123-456789abcdef"}"#);
        assert_golden(
            Drained { boot: BOOT },
            r#"{"version":1,"boot":"01234567-89ab-cdef-0123-456789abcdef"}"#,
        );
        assert_golden(
            Assignment {
                config: Some("default".into()),
                slot: 7,
                maintenance: true,
                observer: true,
                format: Some(BOOT),
            },
            r#"{"version":1,"config":"default","slot":7,"maintenance":true,"observer":true,"format":"01234567-89ab-cdef-0123-456789abcdef"}"#,
        );
    }

    #[test]
    fn an_agents_info_keeps_its_bytes() {
        let info = AgentInfo { version: Some("0.2.0".into()), arming_problem: Some("a".into()) };
        assert_golden(info, r#"{"version":1,"agentVersion":"0.2.0","armingProblem":"a"}"#);
        assert_eq!(
            record::decode(include_str!("../tests/golden/report.json").trim()),
            Ok(AgentInfo::default())
        );
    }

    #[test]
    fn a_power_check_keeps_its_bytes() {
        let check =
            PowerCheck { tried: "a".into(), unix_seconds: 1, problem: Some("b".into()), is_miswired: true };
        assert_golden(check, r#"{"version":1,"tried":"a","unixSeconds":1,"problem":"b","isMiswired":true}"#);
    }

    #[test]
    fn an_admission_keeps_its_bytes() {
        let admission = Admission { namespace: "a".into(), name: "b".into(), resource_version: "7".into() };
        assert_golden(admission, r#"{"version":1,"namespace":"a","name":"b","resourceVersion":"7"}"#);
    }

    #[test]
    fn a_drill_keeps_its_bytes() {
        assert_golden(Drill { id: "a".into() }, r#"{"version":1,"id":"a"}"#);
        let result = DrillResult { id: "a".into(), round_trip_ms: vec![0, 512], problem: None };
        assert_golden(result, r#"{"version":1,"id":"a","roundTripMs":[0,512],"problem":null}"#);
    }

    #[test]
    fn a_drill_of_later_slots_keeps_its_bytes_and_one_of_the_first_release_begins_at_slot_0() {
        let (drill, text) = (Drill { id: "a".into() }, r#"{"version":1,"id":"a","firstSlot":2048}"#);
        let later = FromSlot::new(2048, drill.clone());
        assert_eq!(
            [2047, 2048, 4095, 4096].map(|slot| later.index_of(slot)),
            [None, Some(0), Some(2047), None]
        );
        assert_golden(later, text);
        assert_eq!(record::decode(text), Ok(drill));
        let result = DrillResult { id: "a".into(), round_trip_ms: vec![60_000; MAX_DRILLED], problem: None };
        assert_eq!(record::decode(&result.encode()), Ok(FromSlot::new(0, result)));
    }

    #[test]
    fn a_report_keeps_its_bytes() {
        let findings = [(1, Finding::Dead(BOOT)), (2, Finding::Unprovable(NoProofReason::SlotStale))];
        let report = Report {
            reason: "Armed".into(),
            message: "armed".into(),
            device: DeviceState::Ok,
            device_problem: None,
            watchdog: Some(WatchdogReport {
                identity: "iTCO_wdt".into(),
                ended_last_boot: true,
                warning: None,
            }),
            findings: Some(findings.into()),
            stalls: Stalls { device_ms: 1, api_ms: 2, both_ms: 3 },
            crashes: Crashes { pod: "uid".into(), boots: 1, shaky: true },
        };
        assert_golden(report, include_str!("../tests/golden/report.json").trim());
    }

    #[test]
    fn the_most_findings_fit_in_a_record() {
        let findings = (4000..).take(MAX_FINDINGS).map(|slot| (slot, Finding::Silent(BOOT))).collect();
        let report = Report { findings: Some(findings), message: "x".repeat(2000), ..Report::default() };
        assert_eq!(record::decode(&report.encode()), Ok(report));
    }
}
