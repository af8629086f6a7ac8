//! Checks that an entry of `spec.retired` removes only one member, at whatever moment the operator stops.

use anyhow::{Result, ensure};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use serde_json::json;

use super::fixture::Fixture;
use crate::support::WAIT_LIMIT;

/// An admission policy that keeps a finished removal out of the status, as a crash just after the removal
/// would.
const POLICY: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-removals}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: [etcdmemberships/status], operations: [UPDATE]}
  validations: [{expression: "!has(object.status.removed)"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-removals}
spec: {policyName: no-removals, validationActions: [Deny]}
"#;

/// Adds an entry to the status field `list` in a dry run, and returns the status that the API server would
/// store.
fn try_status(fixture: &Fixture, list: &str) -> Result<String> {
    let patch = json!({"status": {list: [{"id": "1", "name": "probe", "at": "2026-01-01T00:00:00Z"}]}});
    let flags = ["--subresource=status", "--type=merge", "--dry-run=server", "--output=jsonpath={.status}"];
    let patch = patch.to_string();
    fixture
        .kubectl()
        .run(&[&["patch", "etcdmembership/etcd", "-n", NAMESPACE, "-p", &patch][..], &flags].concat())
}

#[test]
fn an_entry_removes_no_second_member_when_the_operator_dies_just_after_the_first() -> Result<()> {
    let mut fixture = Fixture::start(&["a", "b", "c", "d"], json!({"retired": ["d"]}))?;
    fixture.kubectl().apply(POLICY)?;
    wait_for("the policy to take effect", WAIT_LIMIT, || {
        Ok(try_status(&fixture, "removed").err().filter(|error| format!("{error:#}").contains("no-removals")))
    })?;
    fixture.delete_node("d")?;
    fixture.etcd.kill("d")?;
    ensure!(fixture.wait_for_members(3)? == ["a", "b", "c"]);
    fixture.kill_operator()?;

    fixture.kubectl().run(&["delete", "validatingadmissionpolicybinding", "no-removals"])?;
    fixture.etcd.add("d", false)?;
    fixture.etcd.start_member("d")?;
    fixture.start_operator()?;
    fixture.wait_until(|membership| membership["status"]["healthy"] == "4/4")?;
    fixture.etcd.kill("d")?;
    let is_decided = |membership: &serde_json::Value| {
        let status = &membership["status"];
        status["members"].to_string().contains("NotRetired") || status["healthy"] == "3/3"
    };
    let status = fixture.wait_until(is_decided)?["status"].take();
    ensure!(fixture.etcd.member_names()?.len() == 4, "the entry removed a second member");
    ensure!(status["removed"][0]["spent"] == json!(["d"]) && status["removing"].is_null(), "{status}");
    fixture.ensure_member_is_kept("d", "NotRetired", "spec.retired")
}

#[test]
fn nothing_is_removed_while_an_old_crd_drops_the_record_of_the_removal() -> Result<()> {
    let mut fixture = Fixture::start(&["a", "b", "c", "d"], json!({"retired": ["d"]}))?;
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/removing";
    let patch = json!([{"op": "remove", "path": field}]).to_string();
    let crd = "crd/etcdmemberships.storage-based-remediation.medik8s.io";
    fixture.kubectl().run(&["patch", crd, "--type=json", "-p", &patch])?;
    wait_for("the API server to drop the field", WAIT_LIMIT, || {
        Ok((!try_status(&fixture, "removing")?.contains("probe")).then_some(()))
    })?;
    fixture.delete_node("d")?;
    fixture.etcd.kill("d")?;
    fixture.ensure_member_is_kept("d", "RecordFailed", "apply the CRDs")?;

    let crds = sbd_e2e::paths::repository().join("config/crd");
    fixture.kubectl().run(&["apply", "--server-side", "--force-conflicts", "-k", &crds.to_string_lossy()])?;
    ensure!(fixture.wait_for_members(3)? == ["a", "b", "c"]);
    Ok(())
}
