//! `--watch`: reads the cluster again and again, and prints a line for each thing that has changed.

mod facts;

use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::incidents::Records;
use crate::output::{self, Output};
use crate::remediations;
use crate::status::NodeStatus;
use anyhow::Result;
use facts::Facts;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use sbd_api::StorageBasedRemediation as Remediation;
use serde::Serialize;
use std::time::{Duration, Instant};

/// The limits of the pause between two reads. Between them, the pause is three times as long as the last
/// read took, to spare the API server of a large cluster.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// All that is known of the nodes at one time.
pub struct Snapshot {
    pub fleet: Fleet,
    /// In the same order as the fleet's members.
    pub nodes: Vec<NodeStatus>,
    /// Oldest first.
    pub remediations: Vec<Remediation>,
    pub records: Records,
}

impl Snapshot {
    /// If a `node` is named, the remediations and the records are only that node's.
    pub async fn read(cluster: &Cluster, node: Option<&str>) -> Result<Self> {
        let (fleet, remediations, records) = tokio::try_join!(
            Fleet::read(cluster),
            remediations::list(cluster, node),
            Records::read(cluster, node)
        )?;
        Ok(Self { nodes: NodeStatus::read_all(cluster, &fleet).await?, fleet, remediations, records })
    }
}

/// One line of the output.
#[derive(Serialize)]
struct Change {
    time: MicroTime,
    node: String,
    event: String,
}

/// What the command has printed before it begins to watch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Status,
    Explanation,
}

/// Prints what changes after `first`, for one node or for all. It returns only if nobody reads the output.
pub async fn follow(
    cluster: &Cluster,
    output: &Output,
    first: Snapshot,
    node: Option<&str>,
    shown: Shown,
) -> Result<bool> {
    // `explain` has said this already.
    if let Some(missing) = first.records.missing.as_ref().filter(|_| shown == Shown::Status) {
        output::warn(missing);
    }
    output::stderr("Watching for changes. Ctrl-C stops watching.");
    let (mut known, mut is_failing) = (Facts::of(&first, node), false);
    // `status` has not shown the remediations that are under way.
    let mut changes = if shown == Shown::Status { known.in_progress() } else { Vec::new() };
    let mut pause = MIN_PAUSE;
    loop {
        for change in changes.drain(..) {
            let Change { time, node, event } = &change;
            if !output.print_item(&change, &format!("{:.0}  {node}  {event}", time.0))? {
                return Ok(true);
            }
        }
        tokio::time::sleep(pause).await;
        let start = Instant::now();
        // The API may fail for a while, as it does when a control-plane node dies.
        match Snapshot::read(cluster, node).await {
            Ok(snapshot) => {
                if std::mem::take(&mut is_failing) {
                    output::stderr("The cluster can be read again.");
                }
                let latest = Facts::of(&snapshot, node);
                changes = latest.changes_since(&known, Timestamp::now());
                known = latest;
            }
            Err(error) if !std::mem::replace(&mut is_failing, true) => {
                output::warn(&format!("no changes are shown until the cluster can be read again: {error:#}"));
            }
            Err(_) => {}
        }
        pause = (3 * start.elapsed()).clamp(MIN_PAUSE, MAX_PAUSE);
    }
}
