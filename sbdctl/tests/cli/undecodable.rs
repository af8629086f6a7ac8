//! Tests objects with a date that the API server accepts and we cannot decode. One such object must not
//! hide the others.

use crate::support::run;
use crate::test_cluster::TestCluster;
use anyhow::Result;
use sbd_e2e::product::NAMESPACE;
use serde_json::json;
use std::process::Command;

const TOO_LATE: &str = "9999-12-31T23:59:59Z";

fn corrupt_managed_fields(cluster: &TestCluster, object: &str) -> Result<()> {
    let version = cluster.admin().object(object)?["apiVersion"].take();
    let entry = json!({"manager": "test", "operation": "Update", "apiVersion": version, "time": TOO_LATE, "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:kept": {}}}}});
    cluster.admin().merge(object, json!({"metadata": {"labels": {"kept": "true"}}}))?;
    cluster.admin().merge(object, json!({"metadata": {"managedFields": [entry]}}))?;
    assert!(cluster.admin().object(object)?.to_string().contains(TOO_LATE), "{object}");
    Ok(())
}

#[test]
fn a_bad_date_in_managed_fields_breaks_no_command() -> Result<()> {
    let cluster = TestCluster::start(&["a", "b", "c"])?;
    cluster.mark_operator_pods_ready()?;
    cluster.admin().request_remediation("a", json!({}))?;
    cluster.admin().wait_for_reason("a", "Fencing")?;
    for object in ["sbr/a", "node/b", "lease/b", "sbdconfig/default"] {
        corrupt_managed_fields(&cluster, object)?;
    }
    assert!(cluster.sbdctl(&["explain", "a"]).ok().stdout.contains("Remediation sbd-system/a"));
    cluster.sbdctl(&["status"]).ok();
    cluster.sbdctl(&["clear", "b"]).ok();
    cluster.sbdctl(&["fence", "a", "--timeout=1s"]).fails("has not finished");
    cluster.sbdctl(&["fence", "b", "--yes", "--timeout=1s"]).fails("has not finished");
    cluster.admin().wait_for_reason("b", "Fencing")?;
    let input = format!("action=status\nplug=b\nkubeconfig={}\n", cluster.plane.kubeconfig().display());
    run(&mut Command::new(env!("CARGO_BIN_EXE_fence_sbd_k8s")), input.as_bytes()).ok();
    Ok(())
}

#[test]
fn an_object_that_cannot_be_decoded_is_named_and_is_not_taken_for_disarmed() -> Result<()> {
    let mut cluster = TestCluster::start(&["a"])?;
    cluster.kill_operator();
    cluster.admin().request_remediation("a", json!({}))?;
    let status = json!({"status": {"acceptedAt": "9999-12-31T23:59:59.000000Z"}}).to_string();
    cluster.admin().run(&[
        "patch",
        "sbr/a",
        "-n",
        NAMESPACE,
        "--subresource=status",
        "--type=merge",
        "-p",
        &status,
    ])?;
    cluster.sbdctl(&["explain", "a"]).ok().says("StorageBasedRemediation sbd-system/a cannot be decoded");

    cluster.admin().merge("lease/a", json!({"spec": {"renewTime": "9999-12-31T23:59:59.000000Z"}}))?;
    cluster.sbdctl(&["teardown", "--yes", "--timeout=1s"]).fails("may still be armed: a");
    Ok(())
}
