//! Checks what RBAC and the admission policies let each user do. Each denied request is paired with a similar
//! one that is allowed.

use std::time::Duration;

use anyhow::{Result, ensure};
use sbd_api::lease::{Annotation, Assignment, Order, Report};
use sbd_api::names;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use sbd_protocol::{LeasePromise, State};
use serde_json::{Value, json};

use crate::fixture::*;

const KIND: &str = "StorageBasedRemediation";
const AGENT: &str = "system:serviceaccount:sbd-system:sbd-agent";

/// The kubectl flags that act as one user. Every request is a dry run, so nothing is stored.
struct User(Vec<String>);

impl User {
    fn named(name: &str) -> Self {
        Self(vec![format!("--as={name}")])
    }

    /// Acts as the agent on `node`, with a real token that is bound to the node, as a pod's token is.
    fn agent_on(node: &Node) -> Result<Self> {
        let bound = ["--bound-object-kind=Node", "--bound-object-name", &node.0];
        let token =
            kubectl().run(&[&["create", "token", "sbd-agent", "-n", NAMESPACE], &bound[..]].concat())?;
        Ok(Self(vec![format!("--token={}", token.trim())]))
    }

    fn attempt(&self, args: &[&str], input: Option<&Value>) -> Result<()> {
        let args: Vec<_> = args
            .iter()
            .copied()
            .chain(self.0.iter().map(String::as_str))
            .chain(["--dry-run=server"])
            .collect();
        kubectl().output(&args, input.map(Value::to_string).as_deref())?.success().map(drop)
    }

    fn create(&self, namespace: &str, spec: Value) -> Result<()> {
        self.attempt(
            &["create", "--validate=false", "-f", "-"],
            Some(&resource(KIND, namespace, "tried", spec)),
        )
    }

    fn patch(&self, object: &str, patch: Value) -> Result<()> {
        let subresource = if patch["status"].is_null() { "--subresource=" } else { "--subresource=status" };
        self.attempt(
            &["patch", object, "-n", NAMESPACE, subresource, "--type=merge", "-p", &patch.to_string()],
            None,
        )
    }
}

fn ensure_refused(result: Result<()>, words: &str) -> Result<()> {
    ensure!(
        result.as_ref().is_err_and(|error| error.to_string().contains(words)),
        "expected {words:?}, got {result:?}"
    );
    Ok(())
}

/// Retries `check`, because the API server applies a new policy or Role a moment after it is stored.
fn eventually(check: impl Fn() -> Result<()>) -> Result<()> {
    wait_for("the API server to agree", Duration::from_secs(60), || check().map(Some))
}

fn annotate(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

#[test]
fn an_agent_can_change_only_its_own_promise() -> Result<()> {
    let [own, other] = armed_nodes("lease", json!({}))?;
    let (agent, lease) = (User::agent_on(&own)?, format!("lease/{}", own.0));
    agent.patch(&lease, annotate(LeasePromise::KEY, "new"))?;
    eventually(|| {
        ensure_refused(
            agent.patch(&format!("lease/{}", other.0), annotate(LeasePromise::KEY, "new")),
            "its own node",
        )
    })?;
    ensure_refused(User::named(AGENT).patch(&lease, annotate(LeasePromise::KEY, "new")), "its own node")?;
    for patch in [
        annotate(Order::KEY, "new"),
        annotate(Assignment::KEY, "new"),
        annotate(Assignment::KEY, Value::Null),
        json!({"metadata": {"labels": {names::CONFIG: "other"}}}),
    ] {
        ensure_refused(agent.patch(&lease, patch), "only its promise")?;
    }
    ensure_refused(agent.patch(&own.object(), annotate("any", "thing")), "cannot patch")
}

#[test]
fn an_agent_can_neither_delete_pods_nor_read_secrets() -> Result<()> {
    let can = |request: &str| {
        let args: Vec<_> =
            ["auth", "can-i", "-n", NAMESPACE, "--as", AGENT].into_iter().chain(request.split(' ')).collect();
        anyhow::Ok(kubectl().output(&args, None)?.status.success())
    };
    ensure!(can("patch leases")?);
    for request in [
        "delete pods",
        "create pods",
        "get secrets",
        "list secrets",
        "delete leases",
        "patch sbdconfig",
        "patch sbr",
        "delete sbr",
    ] {
        ensure!(!can(request)?, "an agent can {request}");
    }
    Ok(())
}

#[test]
fn only_a_named_observer_can_write_evidence_or_open_a_remediation_and_never_one_that_kills() -> Result<()> {
    let [observer, other] = armed_nodes("evidence", json!({}))?;
    // The operator chooses as an observer only an agent that reports a working device.
    kubectl().wait_for_config("evidence", "SharedStorageReady", "StorageClassMissing")?;
    let pin = json!({"status": {"deviceUUID": sbd_protocol::DeviceId::max()}}).to_string();
    kubectl().run(&[
        "patch",
        "sbdconfig/evidence",
        "-n",
        NAMESPACE,
        "--subresource=status",
        "--type=merge",
        "-p",
        &pin,
    ])?;
    let report = Report { device: sbd_api::lease::DeviceState::Ok, ..Report::default() };
    kubectl().merge(&format!("lease/{}", observer.0), annotate(Report::KEY, report.encode()))?;
    observer.write_promise(State::Armed)?;
    let (named, unnamed) = (User::agent_on(&observer)?, User::agent_on(&other)?);

    eventually(|| named.create(NAMESPACE, json!({"passive": true})))?;
    eventually(|| ensure_refused(unnamed.create(NAMESPACE, json!({"passive": true})), "named an observer"))?;
    ensure_refused(named.create(NAMESPACE, json!({})), "only a passive")?;
    ensure_refused(
        named.create(NAMESPACE, json!({"passive": true, "confirmPoweredOff": BOOT})),
        "confirm nothing",
    )?;

    kubectl().request_remediation("evidence", json!({"nodeName": other.0, "passive": true}))?;
    kubectl().wait_for_reason(&other.0, "Watching")?;
    let evidence = |kind: &str, by: &Node| {
        let evidence = json!({"kind": kind, "bootID": BOOT, "observer": by.0, "detail": "", "provenAt": "2030-01-01T00:00:00.000000Z"});
        json!({"status": {"evidence": evidence}})
    };
    // Unlike an agent, kubectl reads a status before it patches it.
    let read = ["--verb=get", "--resource=storagebasedremediations/status"];
    kubectl().run(&[&["create", "clusterrole", "status-reader"], &read[..]].concat())?;
    kubectl().run(&[
        "create",
        "clusterrolebinding",
        "status-reader",
        "--clusterrole=status-reader",
        "--user",
        AGENT,
    ])?;
    eventually(|| named.patch("sbr/evidence", evidence("Silence", &observer)))?;
    ensure_refused(unnamed.patch("sbr/evidence", evidence("Silence", &other)), "named an observer")?;
    ensure_refused(named.patch("sbr/evidence", evidence("Silence", &other)), "names the observer")?;
    ensure_refused(named.patch("sbr/evidence", evidence("Confirmation", &observer)), "names the observer")?;
    for status in [
        json!({"orderedAt": "2030-01-01T00:00:00.000000Z"}),
        json!({"bootID": null}),
        json!({"conditions": []}),
    ] {
        ensure_refused(named.patch("sbr/evidence", json!({"status": status})), "only the evidence")?;
    }
    Ok(())
}

#[test]
fn owning_a_namespace_is_not_enough_to_fence() -> Result<()> {
    kubectl().run(&["create", "namespace", "tenant"])?;
    kubectl().run(&[
        "create",
        "rolebinding",
        "owner",
        "-n",
        "tenant",
        "--clusterrole=cluster-admin",
        "--user=owner",
    ])?;
    kubectl().run(&[
        "create",
        "clusterrolebinding",
        "nhc",
        "--clusterrole=sbd-node-health-check",
        "--user=nhc",
    ])?;
    let (owner, granted) = (User::named("owner"), User::named("nhc"));
    eventually(|| granted.create("tenant", json!({})))?;
    eventually(|| ensure_refused(owner.create("tenant", json!({})), "cluster-wide grant"))?;

    kubectl().apply(&resource(KIND, "tenant", "theirs", json!({})).to_string())?;
    kubectl().wait_for_reason("theirs", "UnknownNode")?;
    let confirm = json!({"spec": {"confirmPoweredOff": BOOT}}).to_string();
    for args in [
        &["patch", "--type=merge", "-p", &confirm][..],
        &["patch", "--type=merge", "--subresource=status", "-p", r#"{"status":{"reason":"Releasing"}}"#],
        &["delete"],
    ] {
        ensure_refused(
            owner.attempt(&[args, &["sbr/theirs", "-n", "tenant"]].concat(), None),
            "cluster-wide grant",
        )?;
    }
    // The policy must not block the deletion of the namespace.
    kubectl().run(&["delete", "namespace", "tenant", "--timeout=120s"]).map(drop)
}
