//! Measures node failures and storage outages in a simulated cluster. The nodes that fail are never
//! observers, which are the agents that prove a node dead.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sbd_e2e::unix_time;

use super::labelled_by_size;
use crate::STAGGER;
use crate::measurement::Measurement;
use crate::resource_usage::{self, Usage};
use crate::simulated_cluster::{Machine, SimulatedCluster};

const OUTAGE: Duration = Duration::from_secs(40);

/// Measures the CPU that etcd and Kubernetes' own processes use from the moment that it is started.
pub(super) struct ControlPlaneCpu(Vec<(u32, Usage)>);

impl ControlPlaneCpu {
    pub fn start() -> Result<Self> {
        let pids = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]
            .map(|program| resource_usage::find_id("/proc", program));
        let mut usages = Vec::new();
        for pid in pids {
            let pid = pid?;
            usages.push((pid, Usage::of(pid)?));
        }
        Ok(Self(usages))
    }

    pub fn millicores(&self) -> Result<f64> {
        self.0.iter().map(|(pid, before)| Ok(Usage::of(*pid)?.millicores_since(before))).sum()
    }
}

/// Measures the time from one node's power loss to its release.
pub fn one_node_dies(cluster: &SimulatedCluster, runs: usize) -> Result<Measurement> {
    Ok(labelled_by_size(cluster, "one dies, to released", "s", seconds_to_release(cluster, runs)?))
}

pub fn seconds_to_release(cluster: &SimulatedCluster, runs: usize) -> Result<Vec<f64>> {
    let (_, others) = cluster.observers_and_others()?;
    let victims: Vec<_> = others.into_iter().rev().take(runs).collect();
    let mut cuts = Vec::new();
    for victim in &victims {
        cuts.push((&victim.name, unix_time()));
        victim.power_off()?;
        sleep(STAGGER);
    }
    let releases = cluster.wait_for_release(&victims)?;
    cluster.return_to_service(&victims)?;
    let seconds_to_release = |&(name, cut_at): &(&String, f64)| {
        Some(releases.iter().find(|release| release.node == *name)?.released - cut_at)
    };
    Ok(cuts.iter().filter_map(seconds_to_release).collect())
}

/// Takes the storage from every node, and measures the load that the agents then put on the API server.
pub fn storage_is_lost(cluster: &SimulatedCluster, runs: usize) -> Result<Vec<Measurement>> {
    ensure!(!cluster.layout.has_stand_ins(), "stand-ins do not notice an outage: leave out --agents");
    let failures_of = |machine: &Machine| {
        sbd_e2e::sum_metric(&machine.get_from_agent("/metrics")?, "sbd_lease_errors_total")
    };
    let failures = || cluster.machines.iter().map(failures_of).sum::<Result<f64>>();
    let mut samples = Vec::new();
    for _ in 0..runs {
        let (failures_before, requests_before, cpu, begun) =
            (failures()?, cluster.agent_request_count()?, ControlPlaneCpu::start()?, Instant::now());
        cluster.set_storage_lost(true)?;
        sleep(OUTAGE);
        let (kubernetes_cpu, rate) = (
            cpu.millicores()?,
            (cluster.agent_request_count()? - requests_before) / begun.elapsed().as_secs_f64(),
        );
        cluster.set_storage_lost(false)?;
        ensure!(
            cluster.resets() == 0,
            "{} nodes were reset, with Kubernetes at {kubernetes_cpu:.0} millicores",
            cluster.resets()
        );
        cluster.wait_until_protected()?;
        // Let the load settle before the next run.
        sleep(OUTAGE / 4);
        samples.push([cluster.resets() as f64, rate, failures()? - failures_before, kubernetes_cpu]);
    }
    let column = |what: &str, unit, index: usize| {
        labelled_by_size(cluster, what, unit, samples.iter().map(|sample| sample[index]))
    };
    Ok(vec![
        column(&format!("resets, with the storage lost for {OUTAGE:?}"), "", 0).at_most(0.0),
        column("agents' requests in that outage", "/s", 1),
        column("Lease rounds that failed in it", "", 2),
        column("Kubernetes' CPU in it", "m", 3),
    ])
}
