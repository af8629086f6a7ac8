//! Tests of leader election, and of how a leader admits nodes past the brakes, against a real control plane.
//! These tests stall the whole operator, so they have their own control plane and run one at a time.

#[allow(dead_code, reason = "the other control-plane tests use the rest")]
#[path = "../control_plane/fixture.rs"]
mod fixture;

use std::net::TcpListener;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use parking_lot::Mutex;
use sbd_api::lease::Order;
use sbd_api::names;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{Process, paths, wait_for};
use serde_json::{Value, json};

use fixture::*;

const LEADER: &str = "sbd-operator-leader";

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Installs a webhook that never answers and fails open, so that each matching write of the operator succeeds
/// `seconds` late. Each such write connects to the returned listener.
fn delay_writes(seconds: u32, resources: &[&str], condition: &str) -> Result<(TcpListener, Applied)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let is_operator = "request.userInfo.username.endsWith(':sbd-operator')";
    let webhook = json!({
        "name": "slow.lab.invalid", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "failurePolicy": "Ignore", "timeoutSeconds": seconds,
        "clientConfig": {"url": format!("https://{}/", listener.local_addr()?)},
        "matchConditions": [{"name": "chosen", "expression": format!("{is_operator} && {condition}")}],
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE"]}],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "slow"}, "webhooks": [webhook],
    });
    Ok((listener, Applied::new(vec![configuration])?))
}

#[test]
fn an_operator_whose_every_write_takes_six_seconds_leads_and_gives_its_order() -> Result<()> {
    let _one_at_a_time = ONE_AT_A_TIME.lock();
    let [node, _] = armed_nodes("slow", json!({}))?;
    let (listener, _webhook) = delay_writes(6, &["*/*"], "true")?;
    let _first = wait_for("a slow write", WAIT_LIMIT, || Ok(listener.accept().ok()))?;
    kubectl().request_remediation(&node.0, json!({}))?;
    wait_for("the order", WAIT_LIMIT, || node.annotation::<Order>()).map(drop)
}

/// The operator reconciles 32 nodes at once. If the requests kept their places while they waited, 16 of them would
/// be admitted before the dead node had its turn.
#[test]
fn requests_that_wait_for_their_admission_do_not_hold_up_the_release_of_a_dead_node() -> Result<()> {
    let _one_at_a_time = ONE_AT_A_TIME.lock();
    let nodes: [Node; 49] = armed_nodes("queued", json!({"brakes": {"maxUnhealthy": "100%"}}))?;
    let [dead, live @ ..] = &nodes;
    dead.stop_kubelet();
    let (listener, _webhook) =
        delay_writes(4, &["storagebasedremediations/status"], "has(object.status.orderedAt)")?;
    let request = |node: &Node| resource("StorageBasedRemediation", NAMESPACE, &node.0, json!({}));
    let _requests = Applied::new(live.iter().map(request).collect())?;
    let _first = wait_for("an admission to be held", WAIT_LIMIT, || Ok(listener.accept().ok()))?;

    // The node dies while its own request is the last in the line.
    kubectl().request_remediation(&dead.0, json!({}))?;
    kubectl().wait_for_remediation(&dead.0, |status| status["bootID"].is_string())?;
    dead.write_proof(&dead.0)?;
    kubectl().wait_for_reason(&dead.0, "Released")?;
    let all = kubectl().get(&["sbr", "-n", NAMESPACE])?;
    let is_admitted = |status: &&Value| {
        status["orderedAt"].is_string() && live.iter().any(|node| status["nodeName"] == node.0)
    };
    let statuses = all["items"].as_array().into_iter().flatten().map(|remediation| &remediation["status"]);
    let admitted = statuses.filter(is_admitted).count();
    nodes.iter().for_each(Node::stop_kubelet);
    kubectl().run(&["delete", "nodes", "--selector=test=queued", "--wait=false"])?;
    ensure!(admitted < 16, "{admitted} requests were admitted before the release");
    Ok(())
}

#[test]
fn when_no_operator_can_lead_the_config_says_so_and_why() -> Result<()> {
    let _one_at_a_time = ONE_AT_A_TIME.lock();
    let [_, _] = armed_nodes("leaderless", json!({}))?;
    let probe = ["label", "lease", LEADER, "-n", NAMESPACE, "probe=1"];
    let guard = refuse("coordination.k8s.io", "leases", LEADER, "UPDATE", &probe)?;
    let message = kubectl().wait_for_config("leaderless", "Ready", "NoLeader")?;
    ensure!(message.contains(REFUSAL), "{message}");
    drop(guard);
    kubectl().wait_for_config("leaderless", "Ready", "StorageClassMissing").map(drop)
}

/// The leader is paused while the API server delays its write that admits one node. The next leader is then
/// asked to fence another node. The budget allows only one.
#[test]
fn an_admission_that_lands_after_its_leader_was_replaced_does_not_exceed_the_budget() -> Result<()> {
    let _one_at_a_time = ONE_AT_A_TIME.lock();
    let [first, second, _] = armed_nodes("deposed", json!({}))?;
    let exclude = |value: Value| {
        kubectl().merge(&first.object(), json!({"metadata": {"labels": {names::EXCLUDE: value}}}))
    };
    exclude("true".into())?;
    let (listener, _webhook) =
        delay_writes(10, &["storagebasedremediations/status"], "has(object.status.orderedAt)")?;
    kubectl().request_remediation(&first.0, json!({}))?;
    kubectl().wait_for_reason(&first.0, "HeldByExcluded")?;
    let mut command = Process::command(&paths::binary("sbd-operator")?)?;
    command.args(["--agent-image=lab.invalid/agent", "--listen=127.0.0.1:0", "--log-level=error"]);
    let _next = Process(command.env_clear().env("KUBECONFIG", kubectl().kubeconfig()).spawn()?);

    exclude(Value::Null)?;
    let (mut held, _) = wait_for("the admission to be held", WAIT_LIMIT, || Ok(listener.accept().ok()))?;
    kill(operator_pid(), Signal::SIGSTOP)?;
    let outcome = (|| {
        // Exclude the first node again, so that the next leader has no reason to rewrite the status of its
        // remediation.
        exclude("true".into())?;
        kubectl().merge(&format!("lease/{LEADER}"), json!({"spec": null}))?;
        kubectl().request_remediation(&second.0, json!({}))?;
        // The API server closes this connection when it stops waiting for the webhook.
        std::io::copy(&mut held, &mut std::io::sink()).ok();
        kubectl().wait_for_remediation(&second.0, |status| status["phase"] != "Pending")?;
        sbd_e2e::holds_for("at most one node is admitted", std::time::Duration::from_secs(3), || {
            let is_admitted =
                |node: &Node| anyhow::Ok(kubectl().remediation(&node.0)?["status"]["orderedAt"].is_string());
            ensure!(!(is_admitted(&first)? && is_admitted(&second)?));
            Ok(())
        })
    })();
    kill(operator_pid(), Signal::SIGCONT)?;
    outcome
}
