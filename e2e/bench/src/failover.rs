//! Three real nodes. Each run has a lab of its own, and the labs take turns at what is timed.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sbd_e2e::{Lab, Node, Nodes, Watch, Witness, Workload, condition, product, seconds, unix_time, wait_for};
use serde_json::{Value, json};

use crate::figure::Figure;
use crate::{BOUND, TURN, side_by_side};

const PATIENCE: Duration = Duration::from_secs(150);

/// Kubernetes starts to evict a silent node's pods after this long.
const EVICTION_SECONDS: f64 = 360.0;

/// Seconds from the power cut.
struct Failover {
    victim: Node,
    proven: f64,
    scheduled: f64,
    running: f64,
    released: f64,
    not_ready: Option<f64>,
}

pub fn measure(runs: usize) -> Result<Vec<Figure>> {
    let alone = Lab::bare()?;
    let stuck = Workload::start(&alone, "db", 1, Node::N2)?;
    let labs = side_by_side(0..runs, |_| Lab::start())?;
    let nodes = Watch::start(alone.kubectl(), &["nodes"])?;
    alone.power_off(Node::N2)?;
    let cut = unix_time();

    let first = side_by_side((0..).zip(&labs), |(turn, lab)| fail_over(lab, turn, None))?;
    side_by_side(&labs, |lab| set_timeout(lab, 10))?;
    let second = side_by_side((0..).zip(&labs).zip(&first), |((turn, lab), it)| {
        fail_over(lab, turn, Some(it.victim))
    })?;
    side_by_side(&labs, |lab| set_timeout(lab, 30))?;
    labs.iter().try_for_each(|lab| lab.check(&[]))?;
    let outages = side_by_side((0..).zip(&labs), |(turn, lab)| longest_outage(lab, turn))?;

    let not_ready = nodes.first("n2", "NotReady", is_not_ready)?.0 - cut;
    sleep(Duration::from_secs_f64((cut + EVICTION_SECONDS - unix_time()).max(0.0)));
    let has_moved = stuck.latest_run(0)?.node != Node::N2;
    let times =
        |what, runs: &[Failover], time: fn(&Failover) -> f64| Figure::new(what, "s", runs.iter().map(time));
    let figures = vec![
        times("T = 30: power off to proof", &first, |it| it.proven),
        times("T = 30: to replacement scheduled", &first, |it| it.scheduled).at_most(34.5),
        times("T = 30: from then to running", &first, |it| it.running - it.scheduled).at_most(3.0),
        times("T = 30: power off to released", &first, |it| it.released),
        times("T = 10: power off to replacement scheduled", &second, |it| it.scheduled).at_most(15.0),
        times("T = 10: from then to running", &second, |it| it.running - it.scheduled).at_most(3.0),
        Figure::new(
            "Kubernetes: power off to NotReady",
            "s",
            first.iter().filter_map(|it| it.not_ready).chain([not_ready]),
        ),
        Figure::new(
            format!("Kubernetes alone: pods moved in {:.0} s", unix_time() - cut),
            "",
            [f64::from(has_moved)],
        ),
        Figure::new("T = 30: longest outage of both witnesses without a reset", "s", outages).at_least(26.0),
    ];
    labs.iter()
        .chain([&alone])
        .try_for_each(|lab| lab.ledger()?.ensure_no_overlap().and_then(|()| lab.down()))?;
    Ok(figures)
}

fn is_not_ready(node: &Value) -> bool {
    condition(node, "Ready")["status"] == "Unknown"
}

/// Cuts the power of a node that does not lead, and brings it back. The first time, when no node is
/// `spent`, it stays off until Kubernetes has noticed.
fn fail_over(lab: &Lab, turn: u32, spent: Option<Node>) -> Result<Failover> {
    let (kubectl, name) = (lab.kubectl(), if spent.is_some() { "second" } else { "first" });
    let leader: Node = kubectl.leader()?["spec"]["nodeName"].as_str().context("no leader")?.parse()?;
    let victim = Node::ALL.into_iter().find(|&it| it != leader && Some(it) != spent).context("no node")?;
    let (pods, nodes) = (Watch::start(kubectl, &["pods"])?, Watch::start(kubectl, &["nodes"])?);
    let db = Workload::start(lab, name, 1, victim)?;
    ensure!(db.latest_run(0)?.node == victim, "the workload did not start on {victim}");
    sleep(TURN * (turn + 1));
    let cut = unix_time();
    lab.power_off(victim)?;
    let is_elsewhere = |pod: &Value| pod["spec"]["nodeName"].as_str().is_some_and(|it| it != victim.name());
    let scheduled = pods.first(&db.pod(0), "the replacement", is_elsewhere)?.0 - cut;
    let running = db.wait_until_moved(0, victim, PATIENCE)?.first - cut;
    let status = kubectl.wait_for_reason(victim, "Released")?;
    let not_ready =
        spent.is_none().then(|| nodes.first(victim.name(), "NotReady", is_not_ready)).transpose()?;
    let (proven, released) =
        (seconds(&status["evidence"]["provenAt"])? - cut, seconds(&status["releasedAt"])? - cut);
    // A boot must not take the CPU from a lab whose turn is later.
    sleep(TURN * 5);
    lab.power_on(victim)?;
    kubectl.wait_for_reason(victim, "Rebooted")?;
    product::wait_until_ready(lab)?;
    Ok(Failover {
        victim,
        proven,
        scheduled,
        running,
        released,
        not_ready: not_ready.map(|(time, _)| time - cut),
    })
}

fn set_timeout(lab: &Lab, seconds: u32) -> Result<()> {
    lab.kubectl().merge("sbdconfig/default", json!({"spec": {"sbdTimeoutSeconds": seconds}}))?;
    let terms = format!(r#"grep -q '"timeoutMs":{seconds}000,' /run/sbd-agent/agent.lock"#);
    for node in Node::ALL {
        wait_for("the new terms", PATIENCE, || lab.shell(node, &terms)?.success().map(Some))?;
    }
    product::wait_until_ready(lab)
}

/// Cuts every node from both witnesses, for a second longer each time, until one resets.
fn longest_outage(lab: &Lab, turn: u32) -> Result<f64> {
    const GUARANTEED: u64 = 26;
    sleep(TURN * turn);
    for length in GUARANTEED..=BOUND.as_secs() {
        [Witness::Api, Witness::Storage].into_iter().try_for_each(|it| lab.cut(Nodes::All, it))?;
        sleep(Duration::from_secs(length));
        [Witness::Storage, Witness::Api].into_iter().try_for_each(|it| lab.heal(Nodes::All, it))?;
        sleep(BOUND + TURN - Duration::from_secs(length));
        if !lab.resets()?.is_empty() {
            ensure!(length > GUARANTEED, "an outage of {length} s reset a node");
            return Ok((length - 1) as f64);
        }
    }
    anyhow::bail!("the nodes outlived their bound")
}
