//! `explain`: how a node stands, and its incidents as timelines.

use crate::arguments;
use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::incident::{self, Incident};
use crate::output::{self, Output};
use anyhow::{Result, ensure};
use sbd_api::remediation::Phase;
use serde_json::json;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = arguments::node)]
    node: String,

    /// Every incident on record, and not only the latest
    #[arg(long)]
    all: bool,
}

pub async fn run(cluster: &Cluster, output: &Output, Options { node, all }: Options) -> Result<bool> {
    let (fleet, history) = tokio::try_join!(Fleet::read(cluster), incident::history(cluster, &node))?;
    let member = fleet.members.iter().find(|it| it.name == node);
    ensure!(
        member.is_some() || !history.is_empty(),
        "there is no Node named {node}, and no record of one: `kubectl get nodes` lists them"
    );
    let standing = match member.map(|member| (member, fleet.protection(member).1)) {
        None => "without a Node".into(),
        Some((_, Some(reason))) => format!("not protected: {}", reason.message),
        Some((member, None)) if !member.is_heard() => {
            "protected, but silent on its Lease: it is cut off from the API, or its proof is not due yet"
                .into()
        }
        Some((member, None)) => match member.report().and_then(|it| it.device_problem.as_ref()) {
            Some(problem) => format!("protected, but living on its Lease alone: {problem}"),
            None => "protected".into(),
        },
    };
    // Several remediations of one boot are one incident.
    let latest = history.iter().rev().find_map(|it| it.boot());
    let shown = history.iter().filter(|it| all || it.boot() == latest);
    let incidents: Vec<_> = shown.map(Incident::of).collect();
    let hidden = history.len() - incidents.len();
    output.result(&json!({ "node": node, "standing": standing, "incidents": incidents }), || {
        let last = match hidden {
            _ if history.is_empty() => Some("No incident is on record.".into()),
            0 => None,
            _ => Some(format!("Older remediations on record: {hidden}. To see them, pass --all.")),
        };
        let first = format!("{node} is {standing}");
        output::lines([first].into_iter().chain(incidents.iter().flat_map(tell)).chain(last))
    })?;
    Ok(true)
}

fn tell(incident: &Incident) -> Vec<String> {
    let Incident { namespace, name, phase, message, .. } = incident;
    let boot = incident.boot_id.map(|boot| format!(", for boot {boot}")).unwrap_or_default();
    let mut lines = vec![String::new(), format!("Remediation {namespace}/{name}{boot}")];
    lines.extend(incident.lines().map(|line| format!("  {line}")));
    let evidence = incident.evidence.as_ref().map_or("none", |evidence| evidence.kind.as_str());
    lines.push(format!("Evidence: {evidence}"));
    lines.push(match phase {
        Phase::Succeeded | Phase::Failed => format!("{}: {message}", phase.as_str()),
        _ => format!("Waiting ({}): {message}", phase.as_str()),
    });
    lines.extend(incident.remaining.iter().map(|entry| format!("Still on the node: {entry}")));
    lines
}
