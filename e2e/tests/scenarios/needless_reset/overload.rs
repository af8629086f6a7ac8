//! Checks that agents back off when the API server's flow control rejects their heartbeats, and that no node
//! resets.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sbd_e2e::{Lab, Node, Nodes, Process, StorageMode, sum_metric, wait_for};
use serde_json::json;

use crate::support::*;

/// The name of the priority level and the FlowSchema for the agents' Lease writes.
const QUEUE: &str = "sbd-agent-leases";

/// Takes all concurrency shares from the agents' priority level, and sends the requests of the user `hog`
/// there too.
fn shrink_the_queue(lab: &Lab) -> Result<()> {
    let limits = json!({"nominalConcurrencyShares": 0, "limitResponse": {"type": "Reject", "queuing": null}});
    lab.kubectl()
        .merge(&format!("prioritylevelconfiguration/{QUEUE}"), json!({"spec": {"limited": limits}}))?;
    let rule = json!({"verbs": ["create"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true});
    let rules = json!([{"subjects": [{"kind": "User", "user": {"name": "hog"}}], "resourceRules": [rule]}]);
    let schema = json!({
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": "hog"},
        "spec": {"priorityLevelConfiguration": {"name": QUEUE}, "rules": rules},
    });
    lab.kubectl().apply(&schema.to_string())?;
    lab.kubectl().run(&["wait", "flowschema/hog", "--for=condition=Dangling=False"]).map(drop)
}

/// Starts a request whose body never ends. A priority level with no shares still serves one request at a
/// time, and this request takes that place. The API server ends it after a minute.
fn start_endless_request(lab: &Lab) -> Result<Process> {
    let mut command = lab.kubectl().command()?;
    command.args(["--as=hog", "create", "--raw=/apis/authentication.k8s.io/v1/selfsubjectreviews", "-f-"]);
    Ok(Process(command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?))
}

/// Returns how many of the agents' Lease writes the API server has rejected.
fn refusals(lab: &Lab) -> Result<f64> {
    let prefix = format!("apiserver_flowcontrol_rejected_requests_total{{flow_schema=\"{QUEUE}\"");
    sum_metric(&lab.kubectl().run(&["get", "--raw=/metrics"])?, &prefix)
}

#[test]
fn agents_that_the_api_turns_away_back_off_and_then_outlast_a_storage_outage() -> Result<()> {
    let lab = Lab::start()?;
    shrink_the_queue(&lab)?;
    let mut endless_request = start_endless_request(&lab)?;
    let before = wait_for("a round to be refused", WAIT_LIMIT, || {
        if endless_request.0.try_wait()?.is_some() {
            endless_request = start_endless_request(&lab)?;
        }
        refusals(&lab).map(Some)
    })?;
    let start = Instant::now();
    nobody_resets_for(&lab, Duration::from_secs(30))?;
    let (refused, seconds) = (refusals(&lab)? - before, start.elapsed().as_secs_f64());
    // Each of the three agents waits at least 3 s after a rejection. After any other failure it would wait 1
    // s.
    ensure!((3.0..=seconds + 3.0).contains(&refused), "{refused} rounds were refused in {seconds} s");

    drop(endless_request);
    lab.kubectl().merge(
        &format!("prioritylevelconfiguration/{QUEUE}"),
        json!({"spec": {"limited": {"nominalConcurrencyShares": 10}}}),
    )?;
    lab.storage(Nodes::All, StorageMode::Hang)?;
    nobody_resets_for(&lab, 3 * DEFAULT_TIMEOUT / 2)?;
    lab.storage(Nodes::All, StorageMode::Ok)?;
    Node::ALL.into_iter().try_for_each(|node| wait_until_armed(&lab, node, true))?;
    ensure_no_remediations(&lab)?;
    lab.finish(&[])
}
