//! Measures the memory, CPU, device I/O and API requests of a simulated cluster in which nothing fails.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::labelled_by_size;
use crate::measurement::Measurement;
use crate::resource_usage::{self, DeviceCalls, Usage};
use crate::simulated_cluster::{Machine, SimulatedCluster};

/// An ordinary agent's counters at one moment.
struct AgentSnapshot {
    taken: Instant,
    usage: Usage,
    calls: DeviceCalls,
}

impl AgentSnapshot {
    fn take(pid: u32) -> Result<Self> {
        Ok(Self { taken: Instant::now(), usage: Usage::of(pid)?, calls: resource_usage::device_calls(pid)? })
    }

    fn seconds_since(&self, earlier: &Self) -> f64 {
        (self.taken - earlier.taken).as_secs_f64()
    }
}

/// Each ordinary real agent gives one sample, over the whole period. Each observer and the operator give `runs`
/// samples, one for each equal part of the period.
pub fn measure(cluster: &SimulatedCluster, runs: usize, period: Duration) -> Result<Vec<Measurement>> {
    let pids = |machines: Vec<&Machine>| Machine::pids(&machines);
    let (observers, agents) = cluster.observers_and_others()?;
    let (observers, agents) =
        (pids(observers)?, pids(agents.into_iter().filter(|agent| agent.is_real()).collect())?);
    let (begun, requests_before) = (Instant::now(), cluster.agent_request_count()?);
    let before = agents.iter().copied().map(AgentSnapshot::take).collect::<Result<Vec<_>>>()?;
    let usages = || {
        observers.iter().copied().chain([cluster.operator.0.id()]).map(Usage::of).collect::<Result<Vec<_>>>()
    };
    let mut snapshots = vec![usages()?];
    for _ in 0..runs {
        sleep(period.div_f64(runs as f64));
        snapshots.push(usages()?);
    }
    let after = agents.iter().copied().map(AgentSnapshot::take).collect::<Result<Vec<_>>>()?;
    let request_rate = (cluster.agent_request_count()? - requests_before) / begun.elapsed().as_secs_f64();
    let (observers_now, _) = cluster.observers_and_others()?;
    ensure!(pids(observers_now)? == observers, "the observers changed");

    let per_agent = |value: fn(&AgentSnapshot, &AgentSnapshot) -> f64| {
        before.iter().zip(&after).map(move |(old, new)| value(old, new))
    };
    let agent_cpu = per_agent(|old, new| new.usage.millicores_since(&old.usage));
    let reads = per_agent(|old, new| (new.calls.reads - old.calls.reads) / new.seconds_since(old));
    let writes = per_agent(|old, new| (new.calls.writes - old.calls.writes) / new.seconds_since(old));
    // `process` is an index into each snapshot, which holds the observers and then the operator.
    let memory = |process: usize| snapshots[1..].iter().map(move |usages| usages[process].resident_mib);
    let cpu = |process: usize| {
        snapshots.windows(2).map(move |pair| pair[1][process].millicores_since(&pair[0][process]))
    };
    let operator = observers.len();
    let nodes = cluster.machines.len() as f64;
    // The targets are for clusters of up to 1,000 nodes.
    let target = |limit| (nodes <= 1000.0).then_some(limit);
    let mut measurements = vec![
        labelled_by_size(
            cluster,
            "agent's memory",
            "MiB",
            after.iter().map(|sample| sample.usage.resident_mib),
        )
        .at_most(6.0),
        labelled_by_size(cluster, "agent's CPU", "m", agent_cpu).at_most(1.0),
        labelled_by_size(cluster, "agent's device reads", "/s", reads),
        labelled_by_size(cluster, "agent's device writes", "/s", writes),
        labelled_by_size(cluster, "observer's memory", "MiB", (0..observers.len()).flat_map(memory))
            .at_most(target(20.0)),
        labelled_by_size(cluster, "observer's CPU", "m", (0..observers.len()).flat_map(cpu))
            .at_most(target(5.0)),
        labelled_by_size(cluster, "operator's memory", "MiB", memory(operator)),
        labelled_by_size(cluster, "operator's CPU", "m", cpu(operator)).at_most(target(25.0)),
    ];
    // The requests of stand-ins are not counted.
    if !cluster.layout.has_stand_ins() {
        measurements.extend([
            labelled_by_size(cluster, "all agents' and observers' requests", "/s", [request_rate]),
            labelled_by_size(cluster, "the same, for each node", "/s", [request_rate / nodes])
                .at_most((nodes >= 100.0).then_some(0.1)),
        ]);
    }
    Ok(measurements)
}
