//! The old names of renamed items, so that programs which use them still compile.
//!
//! Each alias is re-exported from the module that used to define it.

#[deprecated(note = "renamed to `EffectiveConfig`")]
pub type Effective = crate::config::EffectiveConfig;

#[deprecated(note = "renamed to `InvalidConfig`")]
pub type Invalid = crate::config::InvalidConfig;

#[deprecated(note = "renamed to `UnhealthyRule`")]
pub type Symptom = crate::config::UnhealthyRule;

#[deprecated(note = "renamed to `ConditionUpdate`")]
pub type Verdict = crate::conditions::ConditionUpdate;

#[deprecated(note = "renamed to `FollowUpJob`")]
pub type Sequel = crate::remediation::FollowUpJob;

#[deprecated(note = "renamed to `POWER_ACTION`")]
pub const ERRAND: &str = crate::names::POWER_ACTION;

#[deprecated(note = "renamed to `format_duration`")]
pub fn show(duration: std::time::Duration) -> String {
    crate::format_duration(duration)
}

impl crate::config::PowerFencing {
    #[deprecated(note = "renamed to `nodes_with_same_machine`")]
    pub fn twins(&self) -> Option<(&str, &str)> {
        self.nodes_with_same_machine()
    }
}
