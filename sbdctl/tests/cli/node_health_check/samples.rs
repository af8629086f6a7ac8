//! Tests that the manifests in our samples and docs do not block Node Health Check.

use super::simulator::{PLAIN_TEMPLATE, SAMPLE, SimulatedNhc};
use crate::support::{read, sbdctl};
use crate::test_cluster::TestCluster;
use anyhow::Result;
use serde_json::{Value, json};

#[test]
fn the_sample_remediation_does_not_block_node_health_check() -> Result<()> {
    let cluster = TestCluster::start(&["worker-1", "other"])?;
    let nhc = SimulatedNhc::install(&cluster)?;
    cluster.admin().apply(&read("config/samples/remediation.yaml"))?;
    cluster.admin().wait_for_reason("worker-1", "Fencing")?;
    nhc.must_remediate(SAMPLE, "worker-1").map(drop)
}

#[test]
fn status_and_preflight_name_a_remediation_that_blocks_node_health_check() -> Result<()> {
    let cluster = TestCluster::start(&["blocked", "free"])?;
    cluster.mark_operator_pods_ready()?;
    cluster.admin().request_remediation("blocked", json!({"action": "Report"}))?;
    let warnings = || cluster.sbdctl(&["preflight"]).stderr;
    assert!(!warnings().contains("Node Health Check"), "without a template, it is not in use");

    let nhc = SimulatedNhc::install(&cluster)?;
    assert_eq!([nhc.remediate(SAMPLE, "blocked")?, nhc.remediate(PLAIN_TEMPLATE, "blocked")?], [None, None]);
    assert_eq!(nhc.must_remediate(PLAIN_TEMPLATE, "free")?, "free");
    for stderr in [warnings(), cluster.sbdctl(&["status"]).ok().stderr] {
        assert!(stderr.contains("kubectl delete sbr blocked -n sbd-system"), "{stderr}");
        assert!(!stderr.contains("sbr free"), "{stderr}");
    }

    cluster.admin().run(&["delete", "sbr", "blocked", "-n", "sbd-system"])?;
    nhc.must_remediate(SAMPLE, "blocked")?;
    assert!(!warnings().contains("Node Health Check"));
    Ok(())
}

#[test]
fn the_documented_selector_needs_no_label_that_kubeadm_does_not_set() {
    let page = read("docs/configure.md");
    let example = page.split("```").find(|block| block.contains("kind: NodeHealthCheck")).unwrap();
    let check: Value = serde_saphyr::from_str(example.trim_start_matches("yaml")).unwrap();
    let not_control_plane =
        json!({"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"});
    assert_eq!(check["spec"]["selector"], json!({"matchExpressions": [not_control_plane]}));
}

#[test]
fn a_migrated_template_lets_node_health_check_generate_names() {
    let template = "apiVersion: storage-based-remediation.medik8s.io/v1alpha1\nkind: StorageBasedRemediationTemplate\nmetadata: {name: sbd, annotations: {team: a}}\n";
    let migrated = sbdctl(&["migrate"], template).ok().documents();
    let expected = json!({"team": "a", "remediation.medik8s.io/multiple-templates-support": "true"});
    assert_eq!(migrated[0]["metadata"]["annotations"], expected);
}
