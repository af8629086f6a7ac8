//! Measures failover with `peerWitness` and a timeout of 10 s, in labs of three real nodes. Each of those nodes
//! is an observer and a peer, so every death is also that of an observer and of a peer.

use anyhow::{Context, Result};
use sbd_e2e::{Lab, Node, Nodes, StorageMode};
use serde_json::{Value, json};

use crate::failover::{boot_again, leaders_node, time_failover};
use crate::in_parallel;
use crate::measurement::Measurement;

const TARGET_SECONDS: f64 = 13.0;
/// How much longer the failover may take if the dead node ran the operator's leader.
const LEADER_ALLOWANCE_SECONDS: f64 = 5.0;

pub fn measure(runs: usize) -> Result<Vec<Measurement>> {
    let setups = [
        ("no storage", json!({"diskless": true})),
        ("storage", json!({})),
        ("hyperconverged, storage hangs at the cut", json!({"hyperconverged": true})),
    ];
    let mut measurements = Vec::new();
    for (setup, spec) in setups {
        let labs = in_parallel(0..runs, |_| start_lab(spec.clone()))?;
        let storage_hangs = spec["hyperconverged"] == true;
        for is_leader in [false, true] {
            let seconds = in_parallel((0..).zip(&labs), |(position, lab)| {
                fail_over(lab, position, is_leader, storage_hangs)
            })?;
            let (who, allowance) =
                if is_leader { ("leader", LEADER_ALLOWANCE_SECONDS) } else { ("node", 0.0) };
            let what = format!("T = 10, peers, {setup}: {who} off to replacement scheduled");
            measurements.push(Measurement::new(what, "s", seconds).at_most(TARGET_SECONDS + allowance));
        }
        in_parallel(labs, |lab| lab.finish(&[]))?;
    }
    Ok(measurements)
}

fn start_lab(mut spec: Value) -> Result<Lab> {
    (spec["peerWitness"], spec["sbdTimeoutSeconds"]) = (true.into(), 10.into());
    let drops_device = spec["hyperconverged"] == true;
    let lab = Lab::with_config(spec)?;
    lab.kubectl().wait_for_peers(drops_device)?;
    Ok(lab)
}

/// Returns the seconds until the victim's pod is scheduled elsewhere. The leader's node dies last, and stays off.
fn fail_over(lab: &Lab, position: u32, is_leader: bool, storage_hangs: bool) -> Result<f64> {
    let leader = leaders_node(lab)?;
    let victim = Node::ALL.into_iter().find(|&node| (node == leader) == is_leader).context("no node")?;
    let set_storage = |mode| if storage_hangs { lab.storage(Nodes::All, mode) } else { Ok(()) };
    let name = if is_leader { "second" } else { "first" };
    let failover = time_failover(lab, position, victim, name, || set_storage(StorageMode::Hang))?;
    set_storage(StorageMode::Ok)?;
    if !is_leader {
        boot_again(lab, victim)?;
        lab.kubectl().wait_for_peers(storage_hangs)?;
    }
    Ok(failover.scheduled)
}
