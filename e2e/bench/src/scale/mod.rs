//! Measures a simulated cluster of a given size, both idle and during faults.

mod disaster;
mod faults;
mod idle;
pub mod peers;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::measurement::Measurement;
use crate::resource_usage::Usage;
use crate::simulated_cluster::{Layout, SimulatedCluster};

pub use disaster::one_node_in_ten_dies;
pub use faults::storage_is_lost;

pub fn idle_then_one_node_dies(
    cluster: &SimulatedCluster,
    runs: usize,
    period: Duration,
) -> Result<Vec<Measurement>> {
    let time_to_protect = [cluster.time_to_protect.as_secs_f64()];
    let mut measurements =
        vec![labelled_by_size(cluster, "operator starts, to all protected", "s", time_to_protect)];
    measurements.extend(idle::measure(cluster, runs, period)?);
    measurements.push(faults::one_node_dies(cluster, runs)?);
    Ok(measurements)
}

/// Starts a cluster and runs `scenario` in it. It fails if any node was reset.
pub fn measure(
    layout: Layout,
    scenario: impl FnOnce(&SimulatedCluster) -> Result<Vec<Measurement>>,
) -> Result<Vec<Measurement>> {
    let cluster = SimulatedCluster::start(&format!("{}-nodes", layout.nodes), layout, json!({}))?;
    let mut measurements = scenario(&cluster)?;
    ensure!(cluster.resets() == 0, "{} nodes were reset", cluster.resets());
    let peak = Usage::of(cluster.operator.0.id())?.peak_mib;
    let target = (layout.nodes <= 1000).then_some(64.0);
    measurements
        .push(labelled_by_size(&cluster, "operator's peak memory in that", "MiB", [peak]).at_most(target));
    Ok(measurements)
}

/// Creates a measurement whose label starts with the number of nodes.
fn labelled_by_size(
    cluster: &SimulatedCluster,
    what: &str,
    unit: &str,
    samples: impl IntoIterator<Item = f64>,
) -> Measurement {
    Measurement::new(format!("{} nodes: {what}", cluster.machines.len()), unit, samples)
}
