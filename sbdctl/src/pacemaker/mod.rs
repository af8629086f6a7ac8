//! `fence_sbd_k8s`, a fence agent for Pacemaker. Exit status 0 tells Pacemaker that it is safe to recover
//! the node's resources.

mod metadata;
mod remediate;
mod settings;

use crate::output;
use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::remediation::Action;
use settings::Settings;
use std::process::ExitCode;

/// The exit status by which `status` says that the machine is off. Nothing else may use it, not even bad
/// usage.
const EXIT_OFF: u8 = 2;

pub fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run())).unwrap_or_else(|error| {
        output::stderr(&format!("ERROR: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn run() -> Result<ExitCode> {
    let Some(settings) = Settings::read()? else { return Ok(ExitCode::SUCCESS) };
    match &*settings.action {
        "metadata" => output::print(&metadata::xml())?,
        // `on` has nothing to do: a fenced node boots by itself, or the operator turns its power on.
        "validate-all" | "on" => {}
        "monitor" => remediate::check_access(&settings.connect().await?, &settings).await?,
        "list" => {
            let cluster = settings.connect().await?;
            let names =
                cluster.list::<Node>(cluster.global_api()).await?.into_iter().map(|node| node.name_any());
            let served = names.filter(|name| settings.only_node().is_none_or(|only| only == name));
            // Each line is `name,alias`, and a Node has no alias.
            output::print(&output::join_lines(served.map(|name| name + ",")))?;
        }
        "status" => {
            let is_off = is_off(&settings).await?;
            output::print(if is_off { "Status: OFF\n" } else { "Status: ON\n" })?;
            return Ok(if is_off { EXIT_OFF.into() } else { ExitCode::SUCCESS });
        }
        "off" | "reboot" => {
            let message = remediate::run(&settings.connect().await?, &settings).await?;
            if settings.remediation_action != Action::Fence && !settings.assume_fenced {
                bail!("{message}. The node is not isolated, so this fails unless assume_fenced is set");
            }
            output::print(&output::join_lines([format!("Success: {message}")]))?;
        }
        other => bail!(
            "there is no action \"{other}\": use off, reboot, on, status, monitor, list, validate-all or metadata"
        ),
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether there is evidence that the node's boot has ended. NotReady is not evidence.
async fn is_off(settings: &Settings) -> Result<bool> {
    let cluster = settings.connect().await?;
    let (history, _, boot) = remediate::read_history(&cluster, &settings.node_name(&cluster).await?).await?;
    Ok(remediate::recent_evidence(&history, boot, settings)?.is_some())
}
