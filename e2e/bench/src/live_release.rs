//! Measures the time from a request to fence a live node until its release, in a lab of three real nodes.

use anyhow::{Context, Result, ensure};
use sbd_e2e::{Lab, Node, Workload, parse_unix_time, product, unix_time};
use serde_json::json;

use crate::measurement::Measurement;
use crate::simulated_cluster::WAIT_LIMIT;

/// The node stays down for this long, unless its power is turned on.
const BOOT_DELAY_SECONDS: u32 = 600;

pub fn measure(runs: usize) -> Result<Vec<Measurement>> {
    let lab = Lab::with_config(json!({"brakes": {"backoff": "1s", "maxOrdersPerHour": runs}}))?;
    let kubectl = lab.kubectl();
    let leader: Node = kubectl.leader()?["spec"]["nodeName"].as_str().context("no leader")?.parse()?;
    let victim = Node::ALL.into_iter().find(|&node| node != leader).context("no node")?;
    lab.boot_delay(victim, BOOT_DELAY_SECONDS)?;
    let (mut proofs, mut releases) = (Vec::new(), Vec::new());
    for run in 0..runs {
        let db = Workload::start(&lab, &format!("db{run}"), 1, victim)?;
        ensure!(db.latest_run(0)?.node == victim, "the workload did not start on {victim}");
        let asked_at = unix_time();
        kubectl.request_remediation(victim, json!({}))?;
        // This reads a file, and so takes less CPU from the release than asking the API would.
        db.wait_until_moved(0, victim, WAIT_LIMIT)?;
        let status = kubectl.wait_for_reason(victim, "Released")?;
        proofs.push(parse_unix_time(&status["evidence"]["provenAt"])? - asked_at);
        releases.push(parse_unix_time(&status["releasedAt"])? - asked_at);
        lab.power_on(victim)?;
        kubectl.wait_for_reason(victim, "Recovered")?;
        kubectl.run(&["delete", "sbr", victim.name(), "-n", product::NAMESPACE])?;
        product::wait_until_ready(&lab)?;
    }
    lab.finish(&vec![victim; runs])?;
    Ok(vec![
        Measurement::new("a live node: request to proof", "s", proofs),
        Measurement::new("a live node: request to released", "s", releases).at_most(3.0),
    ])
}
