//! A program that uses the old names of renamed items still compiles, and is warned of each one.

#![deny(unfulfilled_lint_expectations)]

use sbd_api::conditions::ConditionUpdate;
use sbd_api::config::{EffectiveConfig, InvalidConfig, PowerFencing, SBDConfigSpec, UnhealthyRule};
use sbd_api::remediation::FollowUpJob;
use serde_json::json;
use std::time::Duration;

#[test]
fn the_old_type_names_are_the_new_types() {
    let spec = SBDConfigSpec { diskless: true, ..SBDConfigSpec::default() };
    #[expect(deprecated)]
    let effective: sbd_api::config::Effective = spec.effective().unwrap();
    let _: EffectiveConfig = effective;
    #[expect(deprecated)]
    let _: InvalidConfig = sbd_api::config::Invalid { field: "diskless", problem: String::new() };
    #[expect(deprecated)]
    let _: UnhealthyRule =
        sbd_api::config::Symptom { kind: "Ready".into(), status: "False".into(), tolerated: Duration::ZERO };
    #[expect(deprecated)]
    let _: ConditionUpdate = sbd_api::conditions::Verdict::new(true, "Protected", "");
    #[expect(deprecated)]
    let _: FollowUpJob = sbd_api::remediation::Sequel::default();
}

#[test]
fn the_old_functions_and_constants_give_the_same_values() {
    #[expect(deprecated)]
    let text = sbd_api::show(Duration::from_secs(90));
    assert_eq!(text, "1m30s");

    #[expect(deprecated)]
    let label = sbd_api::names::ERRAND;
    assert_eq!(label, "storage-based-remediation.medik8s.io/errand");

    let nodes = json!({"nodes": {"a": {"secretName": "bmc"}, "b": {"secretName": "bmc"}}});
    let fencing: PowerFencing = serde_json::from_value(nodes).unwrap();
    #[expect(deprecated)]
    let pair = fencing.twins();
    assert_eq!(pair, Some(("a", "b")));
}
