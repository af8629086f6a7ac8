//! Scenarios for `peerWitness`, in which a node also lives while most of its peers hear it. All three of the
//! lab's nodes are peers.

mod agent;
mod failover;
mod network;
mod outages;
mod preflight;

use std::time::Duration;

use anyhow::Result;
use sbd_e2e::Lab;
use serde_json::{Value, json};

/// `sbdTimeoutSeconds` in these scenarios.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Starts a lab whose SBDConfig has `spec` and peers, and waits until every node relies on them.
fn lab_with_peers(mut spec: Value) -> Result<Lab> {
    (spec["peerWitness"], spec["sbdTimeoutSeconds"]) = (true.into(), TIMEOUT.as_secs().into());
    let drops_device = spec["hyperconverged"] == true;
    let lab = Lab::with_config(spec)?;
    lab.kubectl().wait_for_peers(drops_device)?;
    Ok(lab)
}

fn diskless_lab() -> Result<Lab> {
    lab_with_peers(json!({"diskless": true}))
}
