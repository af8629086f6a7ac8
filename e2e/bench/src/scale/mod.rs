//! Measures a simulated cluster of a given size, both idle and during faults.

mod faults;
mod idle;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::measurement::Measurement;
use crate::resource_usage::Usage;
use crate::simulated_cluster::SimulatedCluster;

pub use faults::{one_node_in_ten_dies, storage_is_lost};

pub fn idle_then_one_node_dies(cluster: &SimulatedCluster, runs: usize) -> Result<Vec<Measurement>> {
    let mut measurements = idle::measure(cluster, runs)?;
    measurements.push(faults::one_node_dies(cluster, runs)?);
    Ok(measurements)
}

/// Starts a cluster of `nodes` nodes and runs `scenario` in it. It fails if any node was reset.
pub fn measure(
    nodes: usize,
    runs: usize,
    scenario: fn(&SimulatedCluster, usize) -> Result<Vec<Measurement>>,
) -> Result<Vec<Measurement>> {
    let cluster = SimulatedCluster::start(&format!("{nodes}-nodes"), nodes, json!({}))?;
    let mut measurements = scenario(&cluster, runs)?;
    ensure!(cluster.resets() == 0, "{} nodes were reset", cluster.resets());
    let peak = Usage::of(cluster.operator.0.id())?.peak_mib;
    measurements
        .push(labelled_by_size(&cluster, "operator's peak memory in that", "MiB", [peak]).at_most(64.0));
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
