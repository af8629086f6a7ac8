//! Nodes live through their peers while the API and the storage are down.

use std::time::Duration;

use anyhow::Result;
use sbd_e2e::Node::{N1, N2};
use sbd_e2e::{ApiAction, Lab, Nodes, StorageMode};
use serde_json::json;

use super::{TIMEOUT, diskless_lab, lab_with_peers};
use crate::support::*;

/// An outage lasts six timeouts, or as many minutes as `OUTAGE_MINUTES` says.
fn outage() -> Result<Duration> {
    match std::env::var("OUTAGE_MINUTES") {
        Ok(minutes) => Ok(Duration::from_mins(minutes.parse()?)),
        Err(_) => Ok(6 * TIMEOUT),
    }
}

/// Halfway through, one agent is killed. Its successor has only the lock file to find its peers by.
fn nobody_resets_in_an_outage(lab: &Lab) -> Result<()> {
    nobody_resets_for(lab, outage()? / 2)?;
    with_agent(lab, N2, "kill -KILL $agent")?;
    nobody_resets_for(lab, outage()? / 2)
}

/// Checks that the cluster is as it was before the outage.
fn finish_unharmed(lab: Lab, uid: serde_json::Value) -> Result<()> {
    wait_until_protected(&lab)?;
    nothing_is_released_for(&lab, N1, &uid, 2 * TIMEOUT)?;
    lab.kubectl().wait_for_peers(false)?;
    ensure_no_remediations(&lab)?;
    lab.finish(&[])
}

#[test]
fn without_storage_an_outage_of_the_api_resets_nobody() -> Result<()> {
    let lab = diskless_lab()?;
    workload_on(&lab, N1)?;
    let uid = pod_uid(&lab)?;
    lab.api(ApiAction::Stop)?;
    nobody_resets_in_an_outage(&lab)?;
    lab.api(ApiAction::Start)?;
    finish_unharmed(lab, uid)
}

#[test]
fn an_outage_of_both_the_api_and_the_storage_resets_nobody() -> Result<()> {
    let lab = lab_with_peers(json!({}))?;
    workload_on(&lab, N1)?;
    let uid = pod_uid(&lab)?;
    lab.storage(Nodes::All, StorageMode::Hang)?;
    lab.api(ApiAction::Hang)?;
    nobody_resets_in_an_outage(&lab)?;
    lab.api(ApiAction::Start)?;
    lab.storage(Nodes::All, StorageMode::Ok)?;
    finish_unharmed(lab, uid)
}

/// The control plane was on the node that died, as in many clusters of three.
#[test]
fn when_a_death_takes_the_api_with_it_the_survivors_live_and_later_release_its_pod() -> Result<()> {
    let lab = diskless_lab()?;
    let victim = node_without_leader(&lab)?;
    let db = workload_on(&lab, victim)?;
    lab.power_off(victim)?;
    lab.api(ApiAction::Stop)?;
    nobody_resets_for(&lab, 3 * TIMEOUT)?;
    lab.api(ApiAction::Start)?;
    db.wait_until_moved(0, victim, WAIT_LIMIT)?;
    lab.finish(&[])
}
