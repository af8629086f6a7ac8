//! The commands say when no operator leads, though its pods are Ready.

use crate::stage::{PATIENCE, Stage};
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use sbd_e2e::wait_for;
use serde_json::{Value, json};
use std::thread;

const NO_LEADER: &str = "no operator leads";

fn set_lease(stage: &Stage, spec: Value) -> Result<()> {
    stage.admin().merge("lease/sbd-operator-leader", json!({"spec": spec}))
}

fn ago(seconds: i64) -> String {
    format!("{:.6}", Timestamp::now() - SignedDuration::from_secs(seconds))
}

fn without_a_leader() -> Result<Stage> {
    let mut stage = Stage::start(&["a", "b"])?;
    stage.mark_operator_pods_ready()?;
    stage.kill_operator();
    Ok(stage)
}

#[test]
fn status_preflight_and_fence_say_that_no_operator_leads() -> Result<()> {
    let stage = &without_a_leader()?;
    set_lease(stage, json!({"renewTime": ago(600), "leaseDurationSeconds": 1}))?;
    thread::scope(|scope| {
        for command in [&["status", "--check"][..], &["preflight"], &["fence", "a", "--yes", "--timeout=1s"]]
        {
            scope.spawn(move || stage.sbdctl(command).fails(NO_LEADER));
        }
    });
    assert_eq!(stage.admin().remediations()?.len(), 0);
    set_lease(stage, json!({"holderIdentity": null, "renewTime": ago(0)}))?;
    stage.sbdctl(&["status"]).ok().says("has no holder");
    Ok(())
}

#[test]
fn a_leader_with_a_slow_api_or_another_clock_is_not_taken_for_none() -> Result<()> {
    let stage = &without_a_leader()?;
    set_lease(stage, json!({"renewTime": ago(60), "leaseDurationSeconds": 120}))?;
    assert_eq!(stage.sbdctl(&["status"]).ok().stderr, "");

    set_lease(stage, json!({"renewTime": ago(3600), "leaseDurationSeconds": 12}))?;
    let said = thread::scope(|scope| {
        let status = scope.spawn(|| stage.sbdctl(&["status"]).ok().stderr);
        wait_for("sbdctl to end", PATIENCE, || {
            set_lease(stage, json!({"renewTime": ago(3600)}))?;
            Ok(status.is_finished().then_some(()))
        })?;
        anyhow::Ok(status.join().unwrap())
    })?;
    assert!(!said.contains(NO_LEADER), "{said}");
    Ok(())
}
