//! Measures what peers cost: the same real agents, in the same cluster, first without peers and then with them.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{faults, labelled_by_size};
use crate::measurement::Measurement;
use crate::resource_usage::Usage;
use crate::simulated_cluster::{Layout, Machine, SimulatedCluster};

const TIMEOUT_SECONDS: u32 = 10;

/// The cost of each process over one period, by the name of its node.
type Costs = BTreeMap<String, Cost>;

struct Cost {
    millicores: f64,
    resident_mib: f64,
}

pub fn measure(layout: Layout, runs: usize, period: Duration) -> Result<Vec<Measurement>> {
    let cluster = SimulatedCluster::start("peers", layout, json!({"sbdTimeoutSeconds": TIMEOUT_SECONDS}))?;
    let (observers, agents_before) = costs(&cluster, period)?;
    cluster.turn_peers_on()?;
    let (peers, agents) = costs(&cluster, period)?;

    let row = |what: &str, unit, samples: Vec<f64>| {
        labelled_by_size(&cluster, &format!("T = {TIMEOUT_SECONDS} s, {what}"), unit, samples)
    };
    let mut measurements = Vec::new();
    for (who, costs, target) in [
        ("agent without peers", &agents_before, None),
        ("agent with peers", &agents, Some(1.0)),
        ("observer without peers", &observers, None),
        ("observer that is a peer", &peers, None),
    ] {
        let (cpu, memory) = costs.values().map(|cost| (cost.millicores, cost.resident_mib)).unzip();
        measurements.extend([
            row(&format!("{who}: CPU"), "m", cpu).at_most(target),
            row(&format!("{who}: memory"), "MiB", memory),
        ]);
    }
    let added = agents
        .iter()
        .filter_map(|(node, with)| Some(with.resident_mib - agents_before.get(node)?.resident_mib));
    measurements.push(row("memory that peers add to an agent", "MiB", added.collect()).at_most(1.0));
    measurements.push(row("datagrams that a peer dropped", "", dropped_datagrams(&cluster)?));
    let releases = faults::seconds_to_release(&cluster, runs)?;
    measurements.push(row("with peers, one dies, to released", "s", releases));
    ensure!(cluster.resets() == 0, "{} nodes were reset", cluster.resets());
    Ok(measurements)
}

/// Returns the costs of the observers, and of the other real agents.
fn costs(cluster: &SimulatedCluster, period: Duration) -> Result<(Costs, Costs)> {
    let observers = || -> Result<Vec<_>> {
        Ok(cluster.observers_and_others()?.0.iter().map(|machine| &machine.name).collect())
    };
    let real: Vec<_> = cluster.machines.iter().filter(|machine| machine.is_real()).collect();
    let usages = || Machine::pids(&real)?.into_iter().map(Usage::of).collect::<Result<Vec<_>>>();
    let (chosen, before) = (observers()?, usages()?);
    sleep(period);
    let after = usages()?;
    ensure!(observers()? == chosen, "the observers changed");
    let costs = real.iter().zip(before.iter().zip(after)).map(|(machine, (old, new))| {
        (machine.name.clone(), Cost { millicores: new.millicores_since(old), resident_mib: new.resident_mib })
    });
    Ok(costs.partition(|(node, _)| chosen.contains(&node)))
}

/// A peer that dropped the stand-ins' heartbeats would seem to cost less than it does.
fn dropped_datagrams(cluster: &SimulatedCluster) -> Result<Vec<f64>> {
    let dropped = |peer: &Machine| {
        // The metric has no sample until a datagram is dropped.
        let page = peer.get_from_agent("/metrics")?;
        Ok(sbd_e2e::sum_metric(&page, "sbd_peer_datagrams_dropped_total").unwrap_or(0.0))
    };
    cluster.observers_and_others()?.0.into_iter().map(dropped).collect()
}
