//! Checks which manifests the CRDs' validation accepts, and that each refusal names the field.

use anyhow::{Result, ensure};
use sbd_api::names::NEEDS_EXPRESSIONS;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::{Output, paths};
use serde_json::{Value, json};

use crate::fixture::{BOOT, kubectl, resource};

const CONFIG: &str = "SBDConfig";
const REMEDIATION: &str = "StorageBasedRemediation";
const TEMPLATE: &str = "StorageBasedRemediationTemplate";

fn dry_run_create(manifest: &Value) -> Result<Output> {
    kubectl().output(&["create", "--dry-run=server", "-f", "-"], Some(&manifest.to_string()))
}

fn config(mut spec: Value) -> Value {
    spec["sharedStorageClass"] = "cephfs".into();
    resource(CONFIG, NAMESPACE, "tried", spec)
}

fn power(change: Value) -> Value {
    let mut fencing = json!({"agent": "fence_virsh", "image": "agents", "nodeNameParameter": "plug"});
    change.as_object().into_iter().flatten().for_each(|(key, value)| fencing[key] = value.clone());
    config(json!({"powerFencing": fencing}))
}

fn expression(expression: Value) -> Value {
    config(json!({"nodeSelector": {NEEDS_EXPRESSIONS: "true"}, "nodeSelectorExpressions": [expression]}))
}

fn remediation(spec: Value) -> Value {
    resource(REMEDIATION, NAMESPACE, "tried", spec)
}

fn template(spec: Value) -> Value {
    resource(TEMPLATE, NAMESPACE, "tried", json!({"template": {"spec": spec}}))
}

#[test]
fn the_samples_are_accepted() -> Result<()> {
    let samples = paths::repository().join("config/samples");
    kubectl().run(&["create", "namespace", "fencing"])?;
    let created = kubectl().run(&["create", "--dry-run=server", "-f", &samples.to_string_lossy()])?;
    ensure!(created.lines().count() >= samples.read_dir()?.count(), "{created}");
    Ok(())
}

#[test]
fn good_manifests_are_accepted() -> Result<()> {
    let mut without_spec = remediation(json!({}));
    without_spec.as_object_mut().map(|fields| fields.remove("spec"));
    for manifest in [
        config(json!({"sharedStorageVolumeMode": "Block", "nodeSelector": {}})),
        config(
            json!({"sbdTimeoutSeconds": 5, "sbdUpdateInterval": "60s", "rebootMethod": "systemctl-reboot"}),
        ),
        config(json!({"watchdogTimeout": "1m30s", "staleNodeTimeout": "2h0m0s", "iotimeout": "1.5s"})),
        config(
            json!({"peerCheckInterval": ".5s", "iotimeout": "+900000µs", "brakes": {"maxUnhealthy": "50%"}}),
        ),
        config(json!({"brakes": {"maxUnhealthy": 0}, "automaticRemediation": {"unhealthyConditions": []}})),
        remediation(json!({"nodeName": "worker-2.rack4.example.org", "reason": "ManualFencing"})),
        power(json!({})),
        expression(json!({"key": "example.org/rack", "operator": "NotIn", "values": ["4", ""]})),
        without_spec,
        template(json!({})),
    ] {
        dry_run_create(&manifest)?.success()?;
    }
    Ok(())
}

#[test]
fn bad_manifests_are_refused_by_the_name_of_the_field() -> Result<()> {
    let durations = ["60", "0s", "-5s", "1d", ""]
        .map(|duration| (config(json!({"iotimeout": duration})), "iotimeout", "such as 500ms"));
    let others = [
        (resource(CONFIG, NAMESPACE, "tried", json!({})), "sharedStorageClass", "name the shared storage"),
        (config(json!({"sharedStoragePVC": "mine"})), "sharedStoragePVC", "only one"),
        (config(json!({"sbdTimeoutSeconds": 4})), "sbdTimeoutSeconds", "5"),
        (config(json!({"sbdTimeoutSeconds": 601})), "sbdTimeoutSeconds", "600"),
        (config(json!({"petIntervalMultiple": 2})), "petIntervalMultiple", "3"),
        (config(json!({"sbdWatchdogPath": "watchdog"})), "sbdWatchdogPath", "absolute"),
        (config(json!({"rebootMethod": "halt"})), "rebootMethod", "panic"),
        (config(json!({"brakes": {"maxUnhealthy": "most"}})), "maxUnhealthy", "percentage"),
        (
            resource(CONFIG, NAMESPACE, &"a".repeat(64), json!({"sharedStorageClass": "x"})),
            "metadata.name",
            "63",
        ),
        (config(json!({"diskless": true})), "diskless", "no storage"),
        (config(json!({"hyperconverged": true})), "hyperconverged", "set peerWitness"),
        (config(json!({"armedLabel": "not a key"})), "armedLabel", "should match"),
        (
            expression(json!({"key": "a", "operator": "In"})),
            "nodeSelectorExpressions[0]",
            "values must be set",
        ),
        (
            expression(json!({"key": "a", "operator": "Exists", "values": ["b"]})),
            "nodeSelectorExpressions[0]",
            "left out",
        ),
        (expression(json!({"key": "a", "operator": "Gt"})), "nodeSelectorExpressions[0].operator", "NotIn"),
        (
            expression(json!({"key": "a b", "operator": "Exists"})),
            "nodeSelectorExpressions[0].key",
            "should match",
        ),
        (expression(json!({"key": "a", "operator": "In", "values": ["b,c"]})), "values[0]", "should match"),
        (
            config(json!({"nodeSelectorExpressions": [{"key": "a", "operator": "Exists"}]})),
            "nodeSelectorExpressions",
            NEEDS_EXPRESSIONS,
        ),
        (config(json!({"powerFencing": {}})), "powerFencing", "one of agent"),
        (power(json!({"agent": "/bin/sh"})), "agent", "should match"),
        (power(json!({"nodeNameParameter": null})), "powerFencing", "which machine"),
        (power(json!({"parameters": {"ip": "a\naction=reboot"}})), "parameters.ip", "should match"),
        (remediation(json!({"action": "Degrade", "passive": true})), "passive", "only with the action Fence"),
        (remediation(json!({"nodeName": "worker 1"})), "nodeName", "should match"),
        (remediation(json!({"confirmPoweredOff": "yes"})), "confirmPoweredOff", "should match"),
        (template(json!({"confirmPoweredOff": BOOT})), "confirmPoweredOff", "only a person"),
        (template(json!({"nodeName": "worker-1"})), "nodeName", "every node"),
    ];
    for (manifest, field, hint) in durations.into_iter().chain(others) {
        let output = dry_run_create(&manifest)?;
        ensure!(
            !output.status.success() && output.stderr.contains(field) && output.stderr.contains(hint),
            "{manifest}: {output:?}"
        );
    }
    Ok(())
}

#[test]
fn the_target_of_a_remediation_cannot_change() -> Result<()> {
    kubectl().request_remediation("fixed", json!({"nodeName": "nobody", "passive": true}))?;
    for spec in [
        json!({"nodeName": "other"}),
        json!({"nodeName": null}),
        json!({"passive": false}),
        json!({"action": "Report"}),
        json!({"bootID": BOOT}),
    ] {
        let refusal = kubectl().merge("sbr/fixed", json!({"spec": spec})).err();
        ensure!(
            refusal.is_some_and(|error| error.to_string().contains("cannot change")),
            "{spec} was not refused"
        );
    }
    kubectl().merge("sbr/fixed", json!({"spec": {"timeoutSeconds": 5}}))
}
