//! `fence_sbd_k8s`: a fence agent for Pacemaker. Exit 0 tells it that recovery is safe.

mod metadata;
mod request;
mod settings;

use crate::output;
use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::remediation::Action;
use settings::Settings;
use std::process::ExitCode;

/// What `status` exits with for a machine that is off. So nothing else may, not even bad usage.
const OFF: u8 = 2;

pub fn main() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run())).unwrap_or_else(|error| {
        output::note(&format!("ERROR: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn run() -> Result<ExitCode> {
    let Some(settings) = Settings::read()? else { return Ok(ExitCode::SUCCESS) };
    match &*settings.action {
        "metadata" => output::print(&metadata::xml())?,
        // A fenced node boots by itself, or its config turns the power on.
        "validate-all" | "on" => {}
        "monitor" => request::try_out(&settings.connect().await?, &settings).await?,
        "list" => {
            let cluster = settings.connect().await?;
            let names = cluster.list::<Node>(cluster.all()).await?.into_iter().map(|it| it.name_any());
            let served = names.filter(|name| settings.only_node().is_none_or(|only| only == name));
            output::print(&output::lines(served.map(|name| name + ",")))?;
        }
        "status" => {
            let is_off = is_off(&settings).await?;
            output::print(if is_off { "Status: OFF\n" } else { "Status: ON\n" })?;
            return Ok(if is_off { OFF.into() } else { ExitCode::SUCCESS });
        }
        "off" | "reboot" => {
            let message = request::make(&settings.connect().await?, &settings).await?;
            if settings.remediation != Action::Fence && !settings.assume_fenced {
                bail!("{message}. That isolates nothing, so this is a failure unless assume_fenced is set");
            }
            output::print(&output::lines([format!("Success: {message}")]))?;
        }
        other => bail!(
            "there is no action \"{other}\": use off, reboot, on, status, monitor, list, validate-all or metadata"
        ),
    }
    Ok(ExitCode::SUCCESS)
}

/// Only evidence counts. NotReady does not.
async fn is_off(settings: &Settings) -> Result<bool> {
    let cluster = settings.connect().await?;
    let (history, _, boot) = request::look(&cluster, &settings.node(&cluster).await?).await?;
    Ok(request::end_of(&history, boot, settings)?.is_some())
}
