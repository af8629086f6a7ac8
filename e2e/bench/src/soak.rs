//! The soak test, which looks for leaks. It repeats the same faults many times, and tracks the memory and
//! file descriptors of the operator, an observer and an ordinary agent, none of which restarts.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use serde_json::json;

use crate::measurement::Measurement;
use crate::resource_usage::{self, Usage};
use crate::simulated_cluster::{Layout, Machine, SimulatedCluster, WAIT_LIMIT};

const NODES: usize = 10;
/// Three nodes are observers. The next six take turns to fail, in pairs, and the last one never fails.
const VICTIM_PAIRS: usize = 3;
const OUTAGE: Duration = Duration::from_secs(10);

pub fn measure(minutes: u16) -> Result<Vec<Measurement>> {
    // Keep few finished remediations, or their growing number would look like a leak.
    let brakes = json!({"backoff": "1ms", "maxOrdersPerHour": 100, "maxUnhealthy": "100%"});
    let mut cluster = SimulatedCluster::start(
        "soak",
        Layout::real(NODES),
        json!({"automaticRemediation": {"historyLimit": 2}, "brakes": brakes}),
    )?;
    let machines = cluster.machines.clone();
    let (observers, others) = cluster.observers_and_others()?;
    // Borrow the nodes from `machines` and not from `cluster`, which each cycle borrows mutably.
    let in_machines = |machine: &Machine| machines.iter().find(|other| other.name == machine.name);
    let others: Vec<_> = others.into_iter().filter_map(in_machines).collect();
    let watched = [
        ("operator", cluster.operator.0.id()),
        ("observer", Machine::pids(&observers)?[0]),
        ("agent", Machine::pids(&[others[2 * VICTIM_PAIRS]])?[0]),
    ];
    let (begun, mut snapshots) = (Instant::now(), Vec::new());
    while begun.elapsed() < Duration::from_mins(minutes.into()) {
        let pair = snapshots.len() % VICTIM_PAIRS;
        run_fault_cycle(&mut cluster, others[2 * pair], others[2 * pair + 1])?;
        let snapshot =
            |(_, pid)| Ok([Usage::of(pid)?.anonymous_mib, resource_usage::count_descriptors(pid)? as f64]);
        snapshots.push(watched.map(snapshot).into_iter().collect::<Result<Vec<_>>>()?);
        // Each cycle orders exactly one reset.
        ensure!(cluster.resets() == snapshots.len(), "a node was reset without an order");
    }
    // A leak shows as a difference between the first quarter of the cycles and the last.
    let (mut measurements, quarter) = (Vec::new(), snapshots.len().div_ceil(4));
    for (index, (name, _)) in watched.into_iter().enumerate() {
        for (kind, (what, unit)) in [("anonymous memory", "MiB"), ("descriptors", "")].into_iter().enumerate()
        {
            for (when, part) in
                [("first", &snapshots[..quarter]), ("last", &snapshots[snapshots.len() - quarter..])]
            {
                let what = format!("{} rounds of faults: {name}'s {what}, {when} quarter", snapshots.len());
                measurements.push(Measurement::new(
                    what,
                    unit,
                    part.iter().map(|snapshot| snapshot[index][kind]),
                ));
            }
        }
    }
    Ok(measurements)
}

/// Runs one cycle of faults: a storage outage, an API outage, one node's power loss, and the fencing of a
/// live node. Then it brings both nodes back.
fn run_fault_cycle(cluster: &mut SimulatedCluster, to_power_off: &Machine, to_fence: &Machine) -> Result<()> {
    cluster.set_storage_lost(true)?;
    sleep(OUTAGE);
    cluster.set_storage_lost(false)?;
    cluster.control_plane.stop_api()?;
    sleep(OUTAGE);
    cluster.control_plane.start_api()?;
    cluster.wait_until_protected()?;
    to_power_off.power_off()?;
    let resets = to_fence.resets();
    cluster.control_plane.kubectl().request_remediation(&to_fence.name, json!({}))?;
    wait_for("the reset", WAIT_LIMIT, || Ok((to_fence.resets() > resets).then_some(())))?;
    to_fence.power_off()?;
    cluster.wait_for_release(&[to_power_off, to_fence])?;
    cluster.return_to_service(&[to_power_off, to_fence])?;
    cluster.control_plane.kubectl().run(&["delete", "sbr", &to_fence.name, "-n", NAMESPACE]).map(drop)
}
