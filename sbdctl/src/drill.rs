//! `sbdctl drill`: tests the path that a poison pill would take. An observer puts a test message in each
//! node's mailbox on the SBD device, and the node answers by clearing it.

use crate::cluster::{Cluster, poll};
use crate::fleet::{Fleet, Member};
use crate::output::{Cell, Output};
use anyhow::{Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use sbd_api::lease::{Annotation, Drill, DrillResult, FromSlot, MAX_DRILLED};
use sbd_api::{SBDConfig, format_duration, protection};
use serde::Serialize;
use serde_json::json;
use std::time::Duration;

/// The extra time that an observer gets to report, after its own wait for the answers.
const GRACE: Duration = Duration::from_secs(5);

/// The result of the drill for one node.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub node: String,
    /// The observer on another node that sent the test.
    pub from: Option<String>,
    pub round_trip_ms: Option<u32>,
    pub problem: Option<String>,
}

pub async fn run(cluster: &Cluster, output: &Output) -> Result<bool> {
    let fleet = Fleet::read(cluster).await?;
    ensure!(!fleet.configs.is_empty(), Fleet::no_config_message(cluster));
    ensure!(fleet.selected().next().is_some(), "no node is selected: see `sbdctl status`");
    let answers = test_all(cluster, &fleet).await?;
    ensure!(
        !answers.is_empty(),
        "no node uses an SBD device, so there is nothing to test: see `sbdctl preflight`"
    );
    let rows = answers.iter().map(|answer| {
        let round_trip = answer.round_trip_ms.map(|millis| Duration::from_millis(millis.into()));
        [
            Cell::of(&answer.node),
            Cell::or_dash(answer.from.as_ref()),
            Cell::or_dash(round_trip.map(format_duration)),
            Cell::coloured(answer.problem.is_none(), answer.problem.as_deref().unwrap_or("answered")),
        ]
    });
    let table = output.table(["NODE", "FROM", "ROUND-TRIP", "RESULT"], rows);
    output.print(&json!({ "nodes": answers }), &table)?;
    Ok(answers.iter().all(|answer| answer.problem.is_none()))
}

/// Runs a drill, and returns an answer for each node whose config has an SBD device.
pub async fn test_all(cluster: &Cluster, fleet: &Fleet) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for config in fleet.configs.iter().filter(|config| config.spec.has_storage()) {
        let name = config.name_any();
        let members: Vec<_> = fleet.selected().filter(|member| member.config_name() == Some(&name)).collect();
        answers.extend(test_config(cluster, config, &members).await?);
    }
    Ok(answers)
}

/// Asks one observer after another, until every node of the config has answered. At least two observers
/// are needed, because a node that answers its own test does not show that the device is shared.
async fn test_config(cluster: &Cluster, config: &SBDConfig, members: &[&Member]) -> Result<Vec<Answer>> {
    let mut answers: Vec<_> = members.iter().map(|member| untested_answer(member)).collect();
    // A drill tests a limited number of slots, so each observer may be asked for several.
    let first_slots =
        (0..=members.iter().filter_map(|member| member.slot()).max().unwrap_or(0)).step_by(MAX_DRILLED);
    let observers = members.iter().filter(|member| can_send(member));
    for (observer, first_slot) in
        observers.flat_map(|observer| first_slots.clone().map(move |first| (observer, first)))
    {
        let drill = FromSlot::new(first_slot, new_drill());
        let index_of = |member: &Member| drill.index_of(member.slot()?);
        let can_test = |member: &Member| {
            member.name != observer.name && why_untestable(member).is_none() && index_of(member).is_some()
        };
        let mut pending: Vec<_> = members.iter().zip(&mut answers).collect();
        pending.retain(|(member, answer)| can_test(member) && answer.problem.is_some());
        if pending.is_empty() {
            continue;
        }
        let result = request_drill(cluster, config, &observer.name, &drill).await?;
        for (member, answer) in pending {
            // Keep an earlier observer's result if this one could not send at all.
            if result.problem.is_some() && answer.from.is_some() {
                continue;
            }
            let millis = index_of(member).and_then(|index| result.round_trip_ms.get(index));
            answer.from = Some(observer.name.clone());
            // The observer writes 0 for a node that did not answer.
            answer.round_trip_ms = millis.copied().filter(|&millis| millis > 0);
            let no_answer = "no answer: the node is down, or cannot reach the observer's SBD device";
            let not_sent =
                result.problem.as_ref().map(|cause| format!("not sent by {}: {cause}", observer.name));
            answer.problem = answer.round_trip_ms.is_none().then(|| not_sent.unwrap_or(no_answer.into()));
        }
    }
    Ok(answers)
}

/// Whether the node is a live observer that can read the SBD device.
fn can_send(member: &Member) -> bool {
    let reads_device =
        member.report().is_some() && protection::reads_device(&member.lease, &member.peers.witnesses);
    member.is_observer() && reads_device && !member.is_fenced()
}

/// Returns the answer that a node has until an observer tests it.
fn untested_answer(member: &Member) -> Answer {
    let cause = why_untestable(member).unwrap_or("no observer on another node can reach the SBD device");
    let problem = Some(format!("not sent: {cause}"));
    Answer { node: member.name.clone(), from: None, round_trip_ms: None, problem }
}

fn why_untestable(member: &Member) -> Option<&'static str> {
    if member.is_fenced() {
        Some("the node is dead")
    } else if member.lease.order.is_some() {
        Some("the node is being fenced")
    } else {
        member.promise().is_none().then_some("the node's agent is not running")
    }
}

fn new_drill() -> Drill {
    Drill { id: format!("{}-{}", jiff::Timestamp::now().as_microsecond(), std::process::id()) }
}

/// Writes a request on the observer's Lease and waits for the result. If none comes, it removes the request.
async fn request_drill(
    cluster: &Cluster,
    config: &SBDConfig,
    observer: &str,
    drill: &FromSlot<Drill>,
) -> Result<DrillResult> {
    let annotate = |value: Option<String>| {
        let patch = json!({ "metadata": { "annotations": { Drill::KEY: value } } });
        cluster.patch(cluster.our_api::<Lease>(), observer, patch)
    };
    annotate(Some(drill.encode())).await?;
    let intervals = config.spec.effective()?.settings.pace;
    // The observer gives each node the time of two slow heartbeats to answer.
    let wait = poll(2 * (intervals.device + intervals.late) + GRACE, async || {
        let lease = cluster.get(cluster.our_api::<Lease>(), observer).await?;
        let result = lease.as_ref().and_then(FromSlot::<DrillResult>::read);
        Ok(result.filter(|result| result.record.id == drill.record.id))
    });
    let problem = Some(match wait.await? {
        Some(result) if result.first_slot == drill.first_slot => return Ok(result.record),
        Some(_) => {
            format!("the observer {observer} can test only the first {MAX_DRILLED} slots: upgrade its agent")
        }
        None => {
            annotate(None).await?;
            format!("the observer {observer} did not report a result")
        }
    });
    Ok(DrillResult { problem, ..DrillResult::default() })
}
