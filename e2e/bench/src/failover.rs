//! Measures failover, and the longest outage that resets no node, in labs of three real nodes.
//!
//! Each run has its own lab. The labs run at the same time, and stagger their timed steps so that they do not
//! compete for the CPU. A lab's `position` is its place in that order. `T` is `sbdTimeoutSeconds`.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sbd_e2e::{
    Lab, Node, Nodes, Watch, Witness, Workload, condition, parse_unix_time, product, unix_time, wait_for,
};
use serde_json::{Value, json};

use crate::measurement::Measurement;
use crate::{BOUND, STAGGER, in_parallel};

const WAIT_LIMIT: Duration = Duration::from_secs(150);

const NO_RESETS: &[Node] = &[];
const REPLICAS: u32 = 1;
/// The ordinal of a workload's only pod.
const ORDINAL: u32 = 0;

/// Kubernetes starts to evict a silent node's pods after this long.
const EVICTION_SECONDS: f64 = 360.0;

/// The times of one failover's steps, in seconds after the power cut.
pub struct Failover {
    victim: Node,
    proven: f64,
    pub scheduled: f64,
    running: f64,
    released: f64,
}

pub fn measure(runs: usize) -> Result<Vec<Measurement>> {
    // For comparison, this lab shows what Kubernetes does alone. It runs while the others are measured.
    let without_product = Lab::bare()?;
    let stuck = Workload::start(&without_product, "db", REPLICAS, Node::N2)?;
    let labs = in_parallel(0..runs, |_| Lab::start())?;
    let nodes = Watch::start(without_product.kubectl(), &["nodes"])?;
    without_product.power_off(Node::N2)?;
    let cut_at = unix_time();

    let with_t30 = in_parallel((0..).zip(&labs), |(position, lab)| fail_over(lab, position, None))?;
    in_parallel(&labs, |lab| set_timeout(lab, 10))?;
    let with_t10 = in_parallel((0..).zip(&labs).zip(&with_t30), |((position, lab), earlier)| {
        fail_over(lab, position, Some(earlier.victim))
    })?;
    in_parallel(&labs, |lab| set_timeout(lab, 30))?;
    labs.iter().try_for_each(|lab| lab.check(NO_RESETS))?;
    let outages = in_parallel((0..).zip(&labs), |(position, lab)| longest_outage(lab, position))?;

    let not_ready = wait_for_not_ready(&nodes, Node::N2)? - cut_at;
    sleep(Duration::from_secs_f64((cut_at + EVICTION_SECONDS - unix_time()).max(0.0)));
    let has_moved = stuck.latest_run(ORDINAL)?.node != Node::N2;
    let times = |what, runs: &[Failover], time: fn(&Failover) -> f64| {
        Measurement::new(what, "s", runs.iter().map(time))
    };
    let measurements = vec![
        times("T = 30: power off to proof", &with_t30, |run| run.proven),
        times("T = 30: to replacement scheduled", &with_t30, |run| run.scheduled).at_most(34.5),
        times("T = 30: from then to running", &with_t30, |run| run.running - run.scheduled).at_most(3.0),
        times("T = 30: power off to released", &with_t30, |run| run.released),
        times("T = 10: power off to replacement scheduled", &with_t10, |run| run.scheduled).at_most(15.0),
        times("T = 10: from then to running", &with_t10, |run| run.running - run.scheduled).at_most(3.0),
        Measurement::new("Kubernetes: power off to NotReady", "s", [not_ready]),
        Measurement::new(
            format!("Kubernetes alone: pods moved in {:.0} s", unix_time() - cut_at),
            "",
            [f64::from(has_moved)],
        ),
        Measurement::new("T = 30: longest outage of both witnesses without a reset", "s", outages)
            .at_least(26.0),
    ];
    labs.iter()
        .chain([&without_product])
        .try_for_each(|lab| lab.activity_log()?.ensure_no_overlap().and_then(|()| lab.down()))?;
    Ok(measurements)
}

/// Waits until Kubernetes marks the node NotReady, and returns the Unix time at which it did.
fn wait_for_not_ready(nodes: &Watch, node: Node) -> Result<f64> {
    let is_not_ready = |node: &Value| condition(node, "Ready")["status"] == "Unknown";
    let (time, _) = nodes.wait_for_first(node.name(), "NotReady", is_not_ready)?;
    Ok(time)
}

/// Cuts the power of a node that does not run the operator's leader, times the failover, and boots the node
/// again.
fn fail_over(lab: &Lab, position: u32, earlier_victim: Option<Node>) -> Result<Failover> {
    let (name, leader) = (if earlier_victim.is_some() { "second" } else { "first" }, leaders_node(lab)?);
    let victim = Node::ALL
        .into_iter()
        .find(|&node| node != leader && Some(node) != earlier_victim)
        .context("no node")?;
    let failover = time_failover(lab, position, victim, name, || Ok(()))?;
    boot_again(lab, victim)?;
    Ok(failover)
}

pub fn leaders_node(lab: &Lab) -> Result<Node> {
    lab.kubectl().leader()?["spec"]["nodeName"].as_str().context("no leader")?.parse()
}

/// Starts the workload `name` on `victim`, cuts that node's power, and times the failover. `with_the_cut` runs
/// right after the cut.
pub fn time_failover(
    lab: &Lab,
    position: u32,
    victim: Node,
    name: &str,
    with_the_cut: impl FnOnce() -> Result<()>,
) -> Result<Failover> {
    let kubectl = lab.kubectl();
    let pods = Watch::start(kubectl, &["pods"])?;
    let db = Workload::start(lab, name, REPLICAS, victim)?;
    ensure!(db.latest_run(ORDINAL)?.node == victim, "the workload did not start on {victim}");
    sleep(STAGGER * (position + 1));
    let cut_at = unix_time();
    lab.power_off(victim)?;
    with_the_cut()?;
    let is_elsewhere =
        |pod: &Value| pod["spec"]["nodeName"].as_str().is_some_and(|node| node != victim.name());
    let (scheduled_at, _) = pods.wait_for_first(&db.pod(ORDINAL), "the replacement", is_elsewhere)?;
    let scheduled = scheduled_at - cut_at;
    let running = db.wait_until_moved(ORDINAL, victim, WAIT_LIMIT)?.first_write - cut_at;
    let status = kubectl.wait_for_reason(victim, "Released")?;
    let (proven, released) = (
        parse_unix_time(&status["evidence"]["provenAt"])? - cut_at,
        parse_unix_time(&status["releasedAt"])? - cut_at,
    );
    Ok(Failover { victim, proven, scheduled, running, released })
}

/// Boots a node that has been released, and waits until every node is protected.
pub fn boot_again(lab: &Lab, victim: Node) -> Result<()> {
    // Wait before booting, so that the boot takes no CPU from a lab whose failover is still being timed.
    sleep(STAGGER * 5);
    lab.power_on(victim)?;
    lab.kubectl().wait_for_reason(victim, "Rebooted")?;
    product::wait_until_ready(lab)
}

/// Sets `sbdTimeoutSeconds`, and waits until every agent has armed with the new value.
fn set_timeout(lab: &Lab, seconds: u32) -> Result<()> {
    lab.kubectl().merge("sbdconfig/default", json!({"spec": {"sbdTimeoutSeconds": seconds}}))?;
    let check_lock_file = format!(r#"grep -q '"timeoutMs":{seconds}000,' /run/sbd-agent/agent.lock"#);
    for node in Node::ALL {
        wait_for("the new terms", WAIT_LIMIT, || lab.shell(node, &check_lock_file)?.success().map(Some))?;
    }
    product::wait_until_ready(lab)
}

/// Cuts every node off from the API and the storage, for a second longer each time, until a node resets.
/// Returns the longest outage that reset no node, in seconds.
fn longest_outage(lab: &Lab, position: u32) -> Result<f64> {
    /// The protocol guarantees that an outage of this length resets no node.
    const GUARANTEED_SECONDS: u64 = 26;
    sleep(STAGGER * position);
    for length in GUARANTEED_SECONDS..=BOUND.as_secs() {
        [Witness::Api, Witness::Storage].into_iter().try_for_each(|witness| lab.cut(Nodes::All, witness))?;
        sleep(Duration::from_secs(length));
        [Witness::Storage, Witness::Api].into_iter().try_for_each(|witness| lab.heal(Nodes::All, witness))?;
        // Wait until the bound has passed since the cut, so that any reset has happened.
        sleep(BOUND + STAGGER - Duration::from_secs(length));
        if !lab.resets()?.is_empty() {
            ensure!(length > GUARANTEED_SECONDS, "an outage of {length} s reset a node");
            return Ok((length - 1) as f64);
        }
    }
    anyhow::bail!("the nodes outlived their bound")
}
