//! The API server takes dates that we cannot decode. An object with one must hide no other.

use crate::stage::Stage;
use crate::support::run;
use anyhow::Result;
use sbd_e2e::product::NAMESPACE;
use serde_json::json;
use std::process::Command;

const TOO_LATE: &str = "9999-12-31T23:59:59Z";

fn spoil_managed_fields(stage: &Stage, object: &str) -> Result<()> {
    let version = stage.admin().object(object)?["apiVersion"].take();
    let entry = json!({"manager": "test", "operation": "Update", "apiVersion": version, "time": TOO_LATE, "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:kept": {}}}}});
    stage.admin().merge(object, json!({"metadata": {"labels": {"kept": "true"}}}))?;
    stage.admin().merge(object, json!({"metadata": {"managedFields": [entry]}}))?;
    assert!(stage.admin().object(object)?.to_string().contains(TOO_LATE), "{object}");
    Ok(())
}

#[test]
fn a_bad_date_in_managed_fields_breaks_no_command() -> Result<()> {
    let stage = Stage::start(&["a", "b", "c"])?;
    stage.mark_operator_pods_ready()?;
    stage.admin().request("a", json!({}))?;
    stage.admin().wait_for_reason("a", "Fencing")?;
    for object in ["sbr/a", "node/b", "lease/b", "sbdconfig/default"] {
        spoil_managed_fields(&stage, object)?;
    }
    assert!(stage.sbdctl(&["explain", "a"]).ok().stdout.contains("Remediation sbd-system/a"));
    stage.sbdctl(&["status"]).ok();
    stage.sbdctl(&["clear", "b"]).ok();
    stage.sbdctl(&["fence", "a", "--timeout=1s"]).fails("it is not over");
    stage.sbdctl(&["fence", "b", "--yes", "--timeout=1s"]).fails("it is not over");
    stage.admin().wait_for_reason("b", "Fencing")?;
    let input = format!("action=status\nplug=b\nkubeconfig={}\n", stage.plane.kubeconfig().display());
    run(&mut Command::new(env!("CARGO_BIN_EXE_fence_sbd_k8s")), input.as_bytes()).ok();
    Ok(())
}

#[test]
fn an_object_that_cannot_be_decoded_is_named_and_is_not_taken_for_disarmed() -> Result<()> {
    let mut stage = Stage::start(&["a"])?;
    stage.kill_operator();
    stage.admin().request("a", json!({}))?;
    let status = json!({"status": {"acceptedAt": "9999-12-31T23:59:59.000000Z"}}).to_string();
    stage.admin().run(&[
        "patch",
        "sbr/a",
        "-n",
        NAMESPACE,
        "--subresource=status",
        "--type=merge",
        "-p",
        &status,
    ])?;
    stage.sbdctl(&["explain", "a"]).ok().says("StorageBasedRemediation sbd-system/a cannot be decoded");

    stage.admin().merge("lease/a", json!({"spec": {"renewTime": "9999-12-31T23:59:59.000000Z"}}))?;
    stage.sbdctl(&["teardown", "--yes", "--timeout=1s"]).fails("may still be armed: a");
    Ok(())
}
