//! Checks that stale storage, on which a live node's slot appears not to change, gives no proof of death.

use std::time::Duration;

use anyhow::Result;
use sbd_e2e::Node::{N1, N2};
use sbd_e2e::{Nodes, StorageMode, Witness};
use serde_json::json;

use crate::support::*;

/// n2 stays alive without the API while the storage is stale, except for one short moment. That must give no
/// proof. Once everything works again, a real death of n2 must be proven.
fn gives_no_proof_until_it_has_worked_again(faulty: Nodes, fault: StorageMode) -> Result<()> {
    let lab = short_timeout_lab(json!({"automaticRemediation": {"unhealthyConditions": []}}))?;
    let (kubectl, db) = (lab.kubectl(), workload_on(&lab, N2)?);
    lab.storage(faulty, fault)?;
    kubectl.wait_for_config("default", "SharedStorageReady", "NotShared")?;
    lab.cut(N2, Witness::Api)?;
    nobody_resets_for(&lab, Duration::from_secs(2))?;
    lab.storage(faulty, StorageMode::Ok)?;
    nobody_resets_for(&lab, Duration::from_millis(1200))?;
    lab.storage(faulty, fault)?;
    nobody_resets_for(&lab, 2 * SHORT_TIMEOUT)?;
    ensure_no_remediations(&lab)?;
    let config = kubectl.object(CONFIG)?;
    let message = &sbd_e2e::condition(&config, "Ready")["message"];
    anyhow::ensure!(message != "every node is protected", "the status hides the stale storage");

    lab.storage(faulty, StorageMode::Ok)?;
    lab.heal(N2, Witness::Api)?;
    kubectl.wait_for_config("default", "SharedStorageReady", "Shared")?;
    wait_until_protected(&lab)?;
    lab.power_off(N2)?;
    db.wait_until_moved(0, N2, WAIT_LIMIT)?;
    lab.finish(&[])
}

#[test]
fn reads_that_are_cached_everywhere_give_no_proof_after_a_fresh_moment() -> Result<()> {
    gives_no_proof_until_it_has_worked_again(Nodes::All, StorageMode::Cached)
}

#[test]
fn one_observer_with_cached_reads_gives_no_proof_after_a_fresh_moment() -> Result<()> {
    gives_no_proof_until_it_has_worked_again(N1.into(), StorageMode::Cached)
}

#[test]
fn writes_that_stay_on_their_node_give_no_proof_after_a_fresh_moment() -> Result<()> {
    gives_no_proof_until_it_has_worked_again(N2.into(), StorageMode::Private)
}
