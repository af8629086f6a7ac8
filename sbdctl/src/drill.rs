//! `drill`: observers put a test in every mailbox, and each node answers by clearing it.

use crate::cluster::{Cluster, poll};
use crate::fleet::{Fleet, Member};
use crate::output::{Cell, Output};
use anyhow::{Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use sbd_api::lease::{Annotation, Drill, DrillResult, MAX_DRILLED};
use sbd_api::{SBDConfig, format_duration};
use serde::Serialize;
use serde_json::json;
use std::time::Duration;

/// What an observer may take on top of its wait for the answers.
const GRACE: Duration = Duration::from_secs(5);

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
    ensure!(!fleet.configs.is_empty(), Fleet::no_config(cluster));
    ensure!(fleet.selected().next().is_some(), "no node is selected: see `sbdctl status`");
    let answers = hold(cluster, &fleet).await?;
    ensure!(
        !answers.is_empty(),
        "no node uses an SBD device, so there is no pill to test: see `sbdctl preflight`"
    );
    let rows = answers.iter().map(|it| {
        [
            Cell::of(&it.node),
            Cell::maybe(it.from.as_ref()),
            Cell::maybe(it.round_trip_ms.map(|millis| format_duration(Duration::from_millis(millis.into())))),
            Cell::verdict(it.problem.is_none(), it.problem.as_deref().unwrap_or("answered")),
        ]
    });
    output.result(&json!({ "nodes": answers }), || {
        output.table(["NODE", "FROM", "ROUND-TRIP", "RESULT"], rows)
    })?;
    Ok(answers.iter().all(|it| it.problem.is_none()))
}

/// An answer for each node whose config has a device.
pub async fn hold(cluster: &Cluster, fleet: &Fleet) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for config in fleet.configs.iter().filter(|it| it.spec.has_storage()) {
        let members: Vec<_> = fleet.selected().filter(|it| it.config() == Some(&config.name_any())).collect();
        answers.extend(hold_among(cluster, config, &members).await?);
    }
    Ok(answers)
}

/// A node that answers itself shows nothing of the sharing, so it takes two observers at least.
async fn hold_among(cluster: &Cluster, config: &SBDConfig, members: &[&Member]) -> Result<Vec<Answer>> {
    let mut answers: Vec<_> = members.iter().map(|member| untested(member)).collect();
    let can_observe = |it: &&&Member| it.is_observer() && it.report().is_some_and(|it| it.findings.is_some());
    for observer in members.iter().filter(can_observe).filter(|it| !it.is_fenced()) {
        let mut open: Vec<_> = (members.iter().zip(&mut answers))
            .filter(|(it, answer)| {
                it.name != observer.name && excuse(it).is_none() && answer.problem.is_some()
            })
            .collect();
        if open.is_empty() {
            continue;
        }
        let result = ask(cluster, config, &observer.name).await?;
        for (member, answer) in &mut open {
            if result.problem.is_some() && answer.from.is_some() {
                continue;
            }
            let millis = member.slot().and_then(|slot| result.round_trip_ms.get(usize::from(slot)));
            answer.from = Some(observer.name.clone());
            answer.round_trip_ms = millis.copied().filter(|&it| it > 0);
            let silence = "no answer: it is down, or does not reach the device that the observer uses";
            let problem = result.problem.as_ref().map_or(silence.into(), |it| format!("not sent: {it}"));
            answer.problem = answer.round_trip_ms.is_none().then_some(problem);
        }
    }
    Ok(answers)
}

fn untested(member: &Member) -> Answer {
    let cause = excuse(member).unwrap_or("no observer on another node reaches the device");
    Answer {
        node: member.name.clone(),
        from: None,
        round_trip_ms: None,
        problem: Some(format!("not sent: {cause}")),
    }
}

fn excuse(member: &Member) -> Option<&'static str> {
    match member.slot() {
        _ if member.is_fenced() => Some("it is dead"),
        _ if member.lease.order.is_some() => Some("it is being fenced"),
        _ if member.promise().is_none() => Some("its agent is not running"),
        Some(slot) if usize::from(slot) >= MAX_DRILLED => {
            Some("its slot is past the last that a drill tests")
        }
        _ => None,
    }
}

async fn ask(cluster: &Cluster, config: &SBDConfig, observer: &str) -> Result<DrillResult> {
    let drill = Drill { id: format!("{}-{}", jiff::Timestamp::now().as_microsecond(), std::process::id()) };
    let annotate = |value: Option<String>| {
        cluster.merge(
            cluster.ours::<Lease>(),
            observer,
            json!({ "metadata": { "annotations": { Drill::KEY: value } } }),
        )
    };
    annotate(Some(drill.encode())).await?;
    let pace = config.spec.effective()?.settings.pace;
    let result = poll(2 * (pace.device + pace.late) + GRACE, async || {
        let lease = cluster.get(cluster.ours::<Lease>(), observer).await?;
        Ok(lease.as_ref().and_then(DrillResult::read).filter(|result| result.id == drill.id))
    });
    if let Some(result) = result.await? {
        return Ok(result);
    }
    annotate(None).await?;
    Ok(DrillResult {
        problem: Some(format!("the observer {observer} did not report")),
        ..DrillResult::default()
    })
}
