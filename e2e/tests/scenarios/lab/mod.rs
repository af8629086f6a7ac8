//! Tests of the lab itself: that its guards hold, and that its faults have their effect. Most checks share
//! one lab, because starting a lab takes longer than they do.

mod block;
mod guards;
mod hardware;
mod network;
mod pods;
mod storage;

use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_e2e::Node::{N1, N2, N3};
use sbd_e2e::{KubeletAction, Lab, StorageMode, Workload, wait_for};

const WAIT_LIMIT: Duration = Duration::from_secs(90);

fn eventually(what: &str, mut check: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, WAIT_LIMIT, || Ok(check()?.then_some(())))
}

#[test]
fn the_lab_guards_this_machine_and_its_faults_are_real() -> Result<()> {
    let lab = Lab::bare()?;
    pods::start(&lab)?;
    // The guards are checked first, before any check writes to a watchdog or to `sysrq-trigger`.
    guards::nodes_and_privileged_pods_cannot_reach_the_machine(&lab)?;
    network::pods_reach_each_other_and_the_api(&lab)?;
    network::a_cut_takes_only_the_api_from_only_that_node(&lab)?;
    storage::nodes_share_data_and_locks(&lab)?;
    storage::each_fault_hits_one_node(&lab)?;
    storage::a_claim_made_again_binds_to_an_empty_volume(&lab)?;
    hardware::a_watchdog_can_be_missing_busy_or_broken(&lab)?;
    hardware::a_frozen_node_is_reset_by_its_watchdog(&lab)?;
    hardware::sysrq_resets_a_node_into_a_new_boot(&lab)?;
    network::the_api_can_hang_or_stop_and_keeps_its_data(&lab)?;
    ensure!(lab.check(&[N1]).is_err(), "the final check missed a reset");
    lab.finish(&[N1, N2])
}

#[test]
fn the_lab_catches_a_pod_released_from_a_live_node_and_leaves_no_trace() -> Result<()> {
    let lab = Lab::bare()?;
    let db = Workload::start(&lab, "db", 1, N3)?;
    ensure!(db.latest_run(0)?.node == N3);
    lab.kubelet(N3, KubeletAction::Stop)?;
    lab.check(&[])?;

    lab.kubectl().run(&["cordon", "n3"])?;
    lab.kubectl().run(&["delete", "pod", "db-0", "--force"])?;
    db.wait_until_moved(0, N3, WAIT_LIMIT)?;
    eventually("the overlap", || {
        Ok(lab.check(&[]).is_err_and(|error| error.to_string().contains("two places")))
    })?;

    lab.storage(N3, StorageMode::Hang)?;
    lab.freeze(N3)?;
    lab.down()?;
    ensure!(!lab.dir().exists());
    lab.down()
}
