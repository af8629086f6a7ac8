//! The record of one remediation. Observers write a proof and the pill's time; the operator owns the rest.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime};
use sbd_protocol::BootId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What has happened, and what is awaited. The times are for people: nothing is decided by them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemediationStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// Processing, FencingInProgress, FencingSucceeded (the boot has ended), Ready and Succeeded (its workloads are released), and OutlivedProof.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// A summary of reason. Failed turns to Succeeded if a proof comes late.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,

    /// Exactly where it stands, as one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,

    /// What is awaited, or what went wrong and the way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,

    /// The target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,

    /// The Node's UID when the request was accepted.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,

    /// The boot that must end. No later boot is ever harmed for it.
    #[serde(rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,

    /// How we know that the boot has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,

    /// How cutting the power has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power: Option<PowerStatus>,

    /// The first 20 pods and volumes that the released node still holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remaining: Vec<String>,

    /// When the target boot was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_at: Option<MicroTime>,

    /// When it passed the brakes. The cordon and the order follow at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordered_at: Option<MicroTime>,

    /// When an observer had written the poison pill to the device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pill_written_at: Option<MicroTime>,

    /// When it turned to the power, since the watchdog could give no proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub escalated_at: Option<MicroTime>,

    /// When the kubelet was found running after the power was said to be off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub belied_at: Option<MicroTime>,

    /// When it reported failure for want of a proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timed_out_at: Option<MicroTime>,

    /// When the kubelet was found running after the proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outlived_at: Option<MicroTime>,

    /// When the kubelet was found running after confirmPoweredOff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vetoed_at: Option<MicroTime>,

    /// When the pods had been force-deleted and the Node tainted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<MicroTime>,

    /// When the Node reported a new boot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebooted_at: Option<MicroTime>,

    /// When the node was back in service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_at: Option<MicroTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Held,
    Fencing,
    Releasing,
    Succeeded,
    Failed,
}

impl Phase {
    /// The phase as a status and a metric label spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Held => "Held",
            Self::Fencing => "Fencing",
            Self::Releasing => "Releasing",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// Silence: both witnesses stood still past the node's promise. LastWords: the node said that it had let go of its watchdog, and that has run out. NewBoot: the Node reports another boot. Confirmation: a person's word. PowerOff: a fence agent cut the power, and then found it off. FenceJob: the Job of your PodTemplate exited with 0.
    pub kind: EvidenceKind,

    /// The boot that has ended.
    #[serde(rename = "bootID")]
    pub boot_id: String,

    /// The node whose agent saw it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observer: Option<String>,

    /// What was seen.
    pub detail: String,

    /// When the observer last saw the node's promise change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_since: Option<MicroTime>,

    /// When it was recorded.
    pub proven_at: MicroTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EvidenceKind {
    Silence,
    LastWords,
    NewBoot,
    Confirmation,
    PowerOff,
    FenceJob,
}

impl EvidenceKind {
    /// The kind as a status and the reason of `FencingSucceeded` spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Silence => "Silence",
            Self::LastWords => "LastWords",
            Self::NewBoot => "NewBoot",
            Self::Confirmation => "Confirmation",
            Self::PowerOff => "PowerOff",
            Self::FenceJob => "FenceJob",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PowerStatus {
    /// The SBDConfig whose powerFencing is used.
    pub config: String,

    /// The fence agent, unless a PodTemplate is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,

    /// The machine's fencing/id, if a PodTemplate is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,

    /// The tries so far.
    pub attempts: i32,

    /// The last try's Job, as namespace/name. It keeps its log for a week.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,

    /// Unset while a try is under way or to come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,

    /// When the outcome was known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<MicroTime>,

    /// What held up or failed the last try.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,

    /// What runs last, if the power went off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequel: Option<FollowUpJob>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FollowUpJob {
    /// The PodTemplate of fencing/after-hook. If unset, the fence agent turns the power on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<String>,

    /// Unset until it has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,

    /// When the outcome was known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<MicroTime>,

    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Succeeded,
    Failed,
}

impl Evidence {
    /// The boot that an observer has proven dead.
    pub fn proof(&self) -> Option<BootId> {
        self.boot_id
            .parse()
            .ok()
            .filter(|_| matches!(self.kind, EvidenceKind::Silence | EvidenceKind::LastWords))
    }
}
