//! Measures the time from a request to fence a live node until its release. Each run has a lab of three real nodes.

use anyhow::{Context, Result, ensure};
use sbd_e2e::{Lab, Node, Workload, parse_unix_time, unix_time};
use serde_json::json;

use crate::failover::leaders_node;
use crate::in_parallel;
use crate::measurement::Measurement;
use crate::simulated_cluster::WAIT_LIMIT;

/// The node stays down for this long.
const BOOT_DELAY_SECONDS: u32 = 600;

pub fn measure(runs: usize) -> Result<Vec<Measurement>> {
    let labs = in_parallel(0..runs, |_| Lab::start())?;
    let victims = in_parallel(&labs, start_workload)?;
    let (mut proofs, mut releases) = (Vec::new(), Vec::new());
    for (lab, (victim, db)) in labs.iter().zip(&victims) {
        let asked_at = unix_time();
        lab.kubectl().request_remediation(*victim, json!({}))?;
        // This reads a file, and so takes less CPU from the release than asking the API would.
        db.wait_until_moved(0, *victim, WAIT_LIMIT)?;
        let status = lab.kubectl().wait_for_reason(*victim, "Released")?;
        proofs.push(parse_unix_time(&status["evidence"]["provenAt"])? - asked_at);
        releases.push(parse_unix_time(&status["releasedAt"])? - asked_at);
    }
    let victims: Vec<_> = victims.into_iter().map(|(victim, _)| victim).collect();
    in_parallel(labs.into_iter().zip(victims), |(lab, victim)| lab.finish(&[victim]))?;
    Ok(vec![
        Measurement::new("a live node: request to proof", "s", proofs),
        Measurement::new("a live node: request to released", "s", releases).at_most(3.0),
    ])
}

/// Starts a workload on a node that does not run the operator's leader.
fn start_workload(lab: &Lab) -> Result<(Node, Workload<'_>)> {
    let leader = leaders_node(lab)?;
    let victim = Node::ALL.into_iter().find(|&node| node != leader).context("no node")?;
    lab.boot_delay(victim, BOOT_DELAY_SECONDS)?;
    let db = Workload::start(lab, "db", 1, victim)?;
    ensure!(db.latest_run(0)?.node == victim, "the workload did not start on {victim}");
    Ok((victim, db))
}
