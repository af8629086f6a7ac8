//! Measures the memory, CPU, device I/O and API requests of a simulated cluster in which nothing fails.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::labelled_by_size;
use crate::measurement::Measurement;
use crate::resource_usage::{self, Usage};
use crate::simulated_cluster::{Machine, SimulatedCluster};

/// How long the measurement lasts. It is a multiple of the interval of every periodic task.
const PERIOD: Duration = Duration::from_secs(120);

/// Each ordinary agent gives one sample, over the whole period. Each observer and the operator give `runs`
/// samples, one for each equal part of the period.
pub fn measure(cluster: &SimulatedCluster, runs: usize) -> Result<Vec<Measurement>> {
    let pids = |machines: Vec<&Machine>| machines.into_iter().map(Machine::pid).collect::<Result<Vec<_>>>();
    let (observers, agents) = cluster.observers_and_others()?;
    let (observers, agents) = (pids(observers)?, pids(agents)?);
    let (begun, requests) = (Instant::now(), cluster.agent_request_count()?);
    let snapshot = |&pid: &u32| Ok((Instant::now(), Usage::of(pid)?, resource_usage::device_calls(pid)?));
    let before = agents.iter().map(snapshot).collect::<Result<Vec<_>>>()?;
    let usages = || {
        observers.iter().copied().chain([cluster.operator.0.id()]).map(Usage::of).collect::<Result<Vec<_>>>()
    };
    let mut snapshots = vec![usages()?];
    for _ in 0..runs {
        sleep(PERIOD.div_f64(runs as f64));
        snapshots.push(usages()?);
    }
    let after = agents.iter().map(snapshot).collect::<Result<Vec<_>>>()?;
    let requests = (cluster.agent_request_count()? - requests) / begun.elapsed().as_secs_f64();
    ensure!(pids(cluster.observers_and_others()?.0)? == observers, "the observers changed");

    let spans = || before.iter().zip(&after);
    let calls = |kind: usize| {
        spans().map(move |(old, new)| (new.2[kind] - old.2[kind]) / (new.0 - old.0).as_secs_f64())
    };
    let parts = |index: usize| {
        snapshots
            .windows(2)
            .map(move |pair| (pair[1][index].resident_mib, pair[1][index].millicores_since(&pair[0][index])))
    };
    let (observing, operating) = (|| (0..observers.len()).flat_map(parts), || parts(observers.len()));
    let nodes = cluster.machines.len() as f64;
    Ok(vec![
        labelled_by_size(cluster, "agent's memory", "MiB", after.iter().map(|sample| sample.1.resident_mib))
            .at_most(12.0),
        labelled_by_size(
            cluster,
            "agent's CPU",
            "m",
            spans().map(|(old, new)| new.1.millicores_since(&old.1)),
        )
        .at_most(1.0),
        labelled_by_size(cluster, "agent's device reads", "/s", calls(0)),
        labelled_by_size(cluster, "agent's device writes", "/s", calls(1)),
        labelled_by_size(cluster, "all agents' and observers' requests", "/s", [requests]),
        labelled_by_size(cluster, "the same, for each node", "/s", [requests / nodes])
            .at_most((nodes >= 100.0).then_some(0.1)),
        labelled_by_size(cluster, "observer's memory", "MiB", observing().map(|sample| sample.0))
            .at_most(20.0),
        labelled_by_size(cluster, "observer's CPU", "m", observing().map(|sample| sample.1)).at_most(10.0),
        labelled_by_size(cluster, "operator's memory", "MiB", operating().map(|sample| sample.0)),
        labelled_by_size(cluster, "operator's CPU", "m", operating().map(|sample| sample.1)),
    ])
}
