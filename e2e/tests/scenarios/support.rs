//! Helpers that several scenarios share.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sbd_api::lease::{Annotation, Assignment};
use sbd_api::names;
use sbd_e2e::{Kubectl, Lab, Node, Output, Watch, Workload, holds_for, paths, product};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::{LeasePromise, LeaseRecord, Promise, device, record};
use serde_json::{Value, json};

/// The default `sbdTimeoutSeconds`, which the docs call `T`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// A shorter `sbdTimeoutSeconds`, for scenarios that wait for several timeouts.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(12);
/// How long to wait for something that has no deadline of its own.
pub const WAIT_LIMIT: Duration = Duration::from_secs(150);

pub const CONFIG: &str = "sbdconfig/default";

/// Starts a lab whose SBDConfig has `spec` and [`SHORT_TIMEOUT`].
pub fn short_timeout_lab(mut spec: Value) -> Result<Lab> {
    spec["sbdTimeoutSeconds"] = SHORT_TIMEOUT.as_secs().into();
    Lab::with_config(spec)
}

/// Starts a lab with the product installed, and no SBDConfig yet.
pub fn unconfigured_lab() -> Result<Lab> {
    let lab = Lab::bare()?;
    product::install(&lab)?;
    Ok(lab)
}

/// Starts the StatefulSet `db`, with one pod that runs on `node`.
pub fn workload_on(lab: &Lab, node: Node) -> Result<Workload<'_>> {
    let workload = Workload::start(lab, "db", 1, node)?;
    ensure!(workload.latest_run(0)?.node == node, "the workload did not start on {node}");
    Ok(workload)
}

/// Returns the UID of the pod of [`workload_on`].
pub fn pod_uid(lab: &Lab) -> Result<Value> {
    Ok(lab.kubectl().read("/api/v1/namespaces/default/pods/db-0")?["metadata"]["uid"].take())
}

pub fn nobody_resets_for(lab: &Lab, period: Duration) -> Result<()> {
    holds_for("nobody has reset", period, || lab.ensure_no_resets())
}

/// Checks for all of `period` that the workload's pod keeps this UID, and that its node gets no
/// out-of-service taint.
pub fn nothing_is_released_for(lab: &Lab, node: Node, uid: &Value, period: Duration) -> Result<()> {
    holds_for("nothing is released", period, || {
        ensure!(pod_uid(lab)? == *uid && !lab.kubectl().is_out_of_service(node)?);
        Ok(())
    })
}

pub fn ensure_no_remediations(lab: &Lab) -> Result<()> {
    let remediations = lab.kubectl().remediations()?;
    ensure!(remediations.is_empty(), "there are remediations: {remediations:?}");
    Ok(())
}

pub fn wait_until_protected(lab: &Lab) -> Result<()> {
    lab.kubectl().wait_for_config("default", "Ready", "Protected").map(drop)
}

pub fn wait_until_armed(lab: &Lab, node: Node, is_armed: bool) -> Result<()> {
    let predicate = |node: &Value| (node["metadata"]["labels"][names::ARMED] == "true") == is_armed;
    lab.kubectl().wait_until(&format!("node/{node}"), predicate).map(drop)
}

pub fn reconfigure(lab: &Lab, spec: Value) -> Result<()> {
    lab.kubectl().merge(CONFIG, json!({"spec": spec}))
}

pub fn message_contains(status: &Value, words: &str) -> bool {
    status["message"].as_str().is_some_and(|message| message.contains(words))
}

/// Reads a node's mailbox directly from the SBD device.
pub fn mailbox(lab: &Lab, node: Node) -> Result<Option<Mail>> {
    let lease = lab.kubectl().get(&["lease", node.name(), "-n", product::NAMESPACE])?;
    let assignment = lease["metadata"]["annotations"][Assignment::KEY].as_str().context("no assignment")?;
    let slot = record::decode::<Assignment>(assignment)?.slot;
    let bytes = std::fs::read(lab.device_path()?)?;
    let header = device::Header::decode(&bytes)?;
    Ok(device::decode_mail(&bytes[header.mailbox_offset(slot)..], header.device))
}

fn decode_promise(lease: &Value) -> Option<Promise> {
    let text = lease["metadata"]["annotations"][LeasePromise::KEY].as_str()?;
    Some(LeaseRecord::decode(text).ok()?.promise.promise)
}

/// Reads the promise on a node's Lease.
pub fn promise(lab: &Lab, node: Node) -> Result<Promise> {
    decode_promise(&lab.kubectl().object(&format!("lease/{node}"))?).context("the Lease has no promise")
}

/// Returns every promise that a watch of the agents' Leases has shown for a node.
pub fn promises(leases: &Watch, node: Node) -> Vec<Promise> {
    leases.versions_of(node.name()).iter().filter_map(|(_, lease)| decode_promise(lease)).collect()
}

/// Lists the pods of `sbd-agent` or `sbd-operator`.
pub fn pods(lab: &Lab, program: &str) -> Result<Vec<Value>> {
    let query = format!("labelSelector=app.kubernetes.io/name={program}");
    let list = lab.kubectl().read(&format!("/api/v1/namespaces/{}/pods?{query}", product::NAMESPACE))?;
    Ok(list["items"].as_array().cloned().unwrap_or_default())
}

pub fn node_of(pod: &Value) -> Result<Node> {
    pod["spec"]["nodeName"].as_str().context("the pod is not scheduled")?.parse()
}

/// Returns the operator's pod that holds the leader Lease.
pub fn leader(lab: &Lab) -> Result<Value> {
    lab.kubectl().leader()
}

/// Returns a node that does not run the operator's leader, for a scenario that is not about losing the
/// leader.
pub fn node_without_leader(lab: &Lab) -> Result<Node> {
    let leader = node_of(&leader(lab)?)?;
    Node::ALL.into_iter().find(|node| *node != leader).context("no other node")
}

/// Returns the text of a pod's `/metrics` page.
pub fn metrics(lab: &Lab, pod: &Value) -> Result<String> {
    let (name, port) = (&pod["metadata"]["name"], &pod["spec"]["containers"][0]["ports"][0]["containerPort"]);
    let name = name.as_str().context("the pod has no name")?;
    let path = format!("/api/v1/namespaces/{}/pods/{name}:{port}/proxy/metrics", product::NAMESPACE);
    lab.kubectl().run(&["get", "--raw", &path])
}

/// Runs a script on a node, with its agent's process id in `$agent`.
pub fn with_agent(lab: &Lab, node: Node, script: &str) -> Result<String> {
    let find = "agent=$(grep -lx sbd-agent /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3); [ -n \"$agent\" ]";
    lab.shell(node, &format!("{find}\n{script}"))?.success()
}

/// Runs a program with the kubeconfig of `kubectl`. A non-zero exit is not an error.
pub fn run(kubectl: &Kubectl, mut command: Command) -> Result<Output> {
    let output = command.env("KUBECONFIG", kubectl.kubeconfig()).env("NO_PROXY", "*").output()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    Ok(Output { command: format!("{command:?}"), status: output.status, stdout, stderr })
}

pub fn sbdctl(kubectl: &Kubectl, words: &str) -> Result<Output> {
    let mut command = Command::new(paths::shipped_binary("sbdctl"));
    command.args(words.split(' '));
    run(kubectl, command)
}

pub fn annotate(lab: &Lab, node: Node, annotations: Value) -> Result<()> {
    lab.kubectl().merge(&format!("node/{node}"), json!({"metadata": {"annotations": annotations}}))
}
