//! What a node's Lease holds. It has the node's name, in the operator's namespace.
//!
//! Each annotation is one [`record`], with one writer. A reader takes a record that it cannot
//! decode for a missing one.

use crate::AgentReason;
use crate::names::ours;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use sbd_protocol::observer::NoProofReason;
use sbd_protocol::remediation::Strikes;
use sbd_protocol::{BootId, DeviceId, LeasePromise, record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The most findings that one observer reports, so that its report fits in a record.
pub const MAX_FINDINGS: usize = 128;

/// The most slots that one drill tests, for the same reason.
pub const MAX_DRILLED: usize = 2048;

pub trait Annotation: Serialize + DeserializeOwned {
    const KEY: &'static str;

    fn read(lease: &Lease) -> Option<Self> {
        record::decode(lease.annotations().get(Self::KEY)?).ok()
    }

    fn encode(&self) -> String {
        record::encode(self)
    }
}

impl Annotation for Assignment {
    const KEY: &'static str = ours!("assignment");
}

impl Annotation for Order {
    const KEY: &'static str = ours!("order");
}

impl Annotation for Strikes {
    const KEY: &'static str = ours!("strikes");
}

impl Annotation for LeasePromise {
    const KEY: &'static str = ours!("promise");
}

impl Annotation for Report {
    const KEY: &'static str = ours!("report");
}

impl Annotation for Drill {
    const KEY: &'static str = ours!("drill");
}

impl Annotation for DrillResult {
    const KEY: &'static str = ours!("drill-result");
}

impl Annotation for PowerCheck {
    const KEY: &'static str = ours!("power-check");
}

impl Annotation for Admission {
    const KEY: &'static str = ours!("admission");
}

/// What the operator and the agents need of one Lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLease {
    pub resource_version: String,
    pub assignment: Option<Assignment>,
    pub order: Option<BootId>,
    pub strikes: Strikes,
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
            promise: LeasePromise::read(lease)
                .filter(|it| Some(&it.promise.node) == lease.metadata.name.as_ref()),
            report: Report::read(lease),
            power_check: PowerCheck::read(lease),
        }
    }
}

/// From the operator: the node's place and duties.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// `None` tells the node to disarm and go quiet. Its slot is still kept for it.
    pub config: Option<String>,
    pub slot: u16,
    #[serde(default)]
    pub maintenance: bool,
    #[serde(default)]
    pub observer: bool,
    /// The device that this agent may format, if it finds it blank.
    pub format: Option<DeviceId>,
}

/// From the operator: this boot must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub boot: BootId,
}

/// From the operator: what came of last asking the node's fence agent for the power state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PowerCheck {
    /// A digest of the agent and parameters that were tried.
    pub tried: String,
    pub unix_seconds: i64,
    pub problem: Option<String>,
    /// The power was found off while the node ran. It stays set for as long as `tried` is the same.
    pub is_miswired: bool,
}

/// From the operator, on a Lease of its own: the version of a remediation that it is about to let
/// past the brakes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
}

/// From a person, on an observer's Lease: send a harmless test to every node of its config.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drill {
    pub id: String,
}

/// From that observer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrillResult {
    pub id: String,
    /// By slot: the milliseconds until the node had answered, or 0 if it did not. Slots from
    /// [`MAX_DRILLED`] on are not tested.
    pub round_trip_ms: Vec<u32>,
    /// Why the drill could not be run.
    pub problem: Option<String>,
}

/// From the agent, with each promise: how it is. No proof rests on any of this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// Armed, or why not, as one word.
    pub reason: String,
    pub message: String,
    pub device: DeviceState,
    /// What is wrong with the device, as a sentence.
    pub device_problem: Option<String>,
    pub watchdog: Option<WatchdogReport>,
    /// `None` unless the agent is an observer that can read the device. The keys are slots.
    pub findings: Option<BTreeMap<u16, Finding>>,
    pub stalls: Stalls,
    pub crashes: Crashes,
}

impl Report {
    /// The reason in an agent's last report, when it was told to stop.
    pub const STOPPED: &str = AgentReason::Stopped.as_str();

    pub fn has_reason(&self, reason: AgentReason) -> bool {
        self.reason == reason.as_str()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceState {
    Ok,
    /// It is missing or empty, and could be formatted.
    Blank,
    /// It holds something else, and is left alone.
    Refused,
    /// I/O fails, or hangs.
    Failing,
    /// The config has none.
    Unused,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WatchdogReport {
    pub identity: String,
    /// Whether the driver says that it ended the last boot. Many cannot tell.
    pub ended_last_boot: bool,
    pub warning: Option<String>,
}

/// What an observer has to say of a node that is not simply alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finding {
    Dead(BootId),
    /// Unarmed, and silent on both witnesses for as long as would prove an armed boot dead.
    Silent(BootId),
    /// The slot does not agree with the Lease.
    Unprovable(NoProofReason),
    #[serde(other)]
    Unknown,
}

/// The worst since the agent started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stalls {
    pub device_ms: u64,
    pub api_ms: u64,
    pub both_ms: u64,
}

/// Lets an agent that keeps crashing with the watchdog armed find that out after the reset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Crashes {
    /// The UID of the agent's pod. A new pod starts from nothing.
    pub pod: String,
    /// How many boots in a row have ended while `shaky`.
    pub boots: u8,
    /// The agent has only just armed, or was restarted not long ago.
    pub shaky: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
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
