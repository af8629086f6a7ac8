//! Measures the release of a tenth of a simulated cluster's nodes, which lose power at once.
//!
//! The times of the pods and the taints are those at which watches show them. A pod counts as released when its
//! owner could replace it: a StatefulSet's pod when it is gone, and a ReplicaSet's pod when it is terminating.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sbd_e2e::unix_time;
use serde_json::Value;

use super::faults::ControlPlaneCpu;
use super::labelled_by_size;
use crate::BOUND;
use crate::measurement::Measurement;
use crate::resource_usage::Usage;
use crate::simulated_cluster::{
    Machine, PODS, PODS_PER_NODE, SimulatedCluster, Workloads, for_each_in_parallel,
};

/// The annotation that the operator writes together with the out-of-service taint.
const TAINTED: &str = "storage-based-remediation.medik8s.io/tainted";

/// Reading the API server's metrics takes a while, so it begins this long before the first proof can come.
const HEAD_START: Duration = Duration::from_secs(3);

/// The figures of one run. The times are seconds after the power cut, for the last node or pod.
struct Run {
    proven: f64,
    pods: PodTimes,
    tainted: f64,
    succeeded: f64,
    requests: f64,
    kubernetes_cpu: f64,
    operator_cpu: f64,
}

#[derive(Default)]
struct PodTimes {
    stateful_released: f64,
    released: f64,
    gone: f64,
}

pub fn one_node_in_ten_dies(cluster: &SimulatedCluster, runs: usize) -> Result<Vec<Measurement>> {
    ensure!(!cluster.layout.is_bare, "a bare cluster has too few pods to release: leave out --bare");
    let (count, mut samples) = (cluster.machines.len() / 10, Vec::new());
    for run in 0..runs {
        let (_, others) = cluster.observers_and_others()?;
        let victims: Vec<_> = others.into_iter().skip(run * count).take(count).collect();
        for_each_in_parallel(&victims, |victim| Workloads::report_ready(&cluster.api, victim))?;
        samples.push(cut_power(cluster, &victims)?);
        cluster.return_to_service(&victims)?;
    }
    let column = |what: &str, unit, figure: fn(&Run) -> f64| {
        labelled_by_size(cluster, what, unit, samples.iter().map(figure))
    };
    let time = |what: &str, figure| column(&format!("{count} die, to the last {what}"), "s", figure);
    let pods = count * PODS_PER_NODE;
    Ok(vec![
        time("proof", |run| run.proven),
        time("StatefulSet pod gone", |run| run.pods.stateful_released).at_most(40.0),
        time(&format!("of {pods} pods released"), |run| run.pods.released).at_most(60.0),
        time("taint", |run| run.tainted),
        time("pod gone", |run| run.pods.gone),
        time("remediation succeeded", |run| run.succeeded),
        column("all API requests in that release", "", |run| run.requests),
        column("Kubernetes' CPU in that release", "m", |run| run.kubernetes_cpu),
        column("operator's CPU in that release", "m", |run| run.operator_cpu),
    ])
}

fn cut_power(cluster: &SimulatedCluster, victims: &[&Machine]) -> Result<Run> {
    let (pods, nodes) = (cluster.api.watch_metadata(PODS)?, cluster.api.watch_metadata("/api/v1/nodes")?);
    let (count, cut_at) = (victims.len(), unix_time());
    let pods = thread::spawn(move || time_pods(pods, count * PODS_PER_NODE, cut_at));
    let taints = thread::spawn(move || time_taints(nodes, count, cut_at));
    victims.iter().try_for_each(|victim| victim.power_off())?;
    // The releases begin at about the bound, so their cost is measured only from then.
    let sleep_until =
        |time: Duration| sleep(Duration::from_secs_f64((cut_at + time.as_secs_f64() - unix_time()).max(0.0)));
    sleep_until(BOUND - HEAD_START);
    let requests_before = cluster.request_counts()?;
    sleep_until(BOUND);
    let (cpu, operator) = (ControlPlaneCpu::start()?, Usage::of(cluster.operator.0.id())?);
    // The remediations are listed only afterwards, since those lists would slow the release.
    let pods = pods.join().map_err(|_| anyhow!("the watch of the pods panicked"))??;
    let tainted = taints.join().map_err(|_| anyhow!("the watch of the Nodes panicked"))??;
    let kubernetes_cpu = cpu.millicores()?;
    let operator_cpu = Usage::of(cluster.operator.0.id())?.millicores_since(&operator);
    let requests = print_requests(&requests_before, cluster.request_counts()?);
    let releases = cluster.wait_for_release(victims)?;
    let proven =
        releases.iter().map(|release| release.proven - cut_at).reduce(f64::max).context("no release")?;
    let succeeded = releases.iter().map(|release| release.released - cut_at).fold(proven, f64::max);
    eprintln!(
        "  The last proof came after {proven:.1} s, the last StatefulSet pod was gone after {:.1} s, and the last pod was released after {:.1} s",
        pods.stateful_released, pods.released
    );
    Ok(Run { proven, pods, tainted, succeeded, requests, kubernetes_cpu, operator_cpu })
}

/// Follows the pods until `count` are gone.
fn time_pods(events: impl Iterator<Item = Value>, count: usize, cut_at: f64) -> Result<PodTimes> {
    let (mut times, mut released, mut gone) = (PodTimes::default(), BTreeSet::new(), 0);
    for event in events {
        let (pod, now, is_gone) =
            (&event["object"]["metadata"], unix_time() - cut_at, event["type"] == "DELETED");
        let is_stateful = pod["ownerReferences"][0]["kind"] == "StatefulSet";
        let is_released = is_gone || !is_stateful && pod["deletionTimestamp"].is_string();
        if is_released && released.insert(pod["uid"].to_string()) {
            times.released = now;
            if is_stateful {
                times.stateful_released = now;
            }
        }
        gone += usize::from(is_gone);
        if gone == count {
            return Ok(PodTimes { gone: now, ..times });
        }
    }
    bail!("the watch ended when {gone} of {count} pods were gone")
}

/// Follows the Nodes until `count` are tainted.
fn time_taints(events: impl Iterator<Item = Value>, count: usize, cut_at: f64) -> Result<f64> {
    let mut tainted = BTreeSet::new();
    for event in events {
        let node = &event["object"]["metadata"];
        tainted.extend(node["annotations"][TAINTED].is_string().then(|| node["name"].to_string()));
        if tainted.len() == count {
            return Ok(unix_time() - cut_at);
        }
    }
    bail!("the watch ended when {} of {count} Nodes were tainted", tainted.len())
}

/// Prints the requests between two counts as progress, the most frequent first, and returns their sum.
fn print_requests(before: &BTreeMap<String, f64>, after: BTreeMap<String, f64>) -> f64 {
    let added = after.into_iter().map(|(kind, count)| (count - before.get(&kind).unwrap_or(&0.0), kind));
    let mut added: Vec<_> = added.filter(|(count, _)| *count > 0.0).collect();
    added.sort_by(|first, second| second.0.total_cmp(&first.0));
    let words: Vec<_> = added.iter().map(|(count, kind)| format!("{count} {kind}")).collect();
    eprintln!("  Requests of all clients: {}", words.join(", "));
    added.iter().map(|(count, _)| count).sum()
}
