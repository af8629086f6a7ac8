//! Tests the behaviour that Node Health Check expects of a remediator. The cases share one control plane,
//! and each uses its own node.

mod samples;
mod simulator;

use crate::support::sbdctl;
use crate::test_cluster::{TIMEOUT, TestCluster};
use anyhow::Result;
use sbd_api::names;
use sbd_e2e::wait_for;
use simulator::{PLAIN_TEMPLATE, SAMPLE, SimulatedNhc};

#[test]
fn the_contract_with_node_health_check_holds() -> Result<()> {
    let cluster = TestCluster::start(&["plain", "suffixed", "excluded", "gone", "bystander"])?;
    let nhc = SimulatedNhc::install(&cluster)?;
    succeeded_is_unknown_until_the_boot_ends(&cluster, &nhc)?;
    the_annotation_names_the_node_once_and_for_all(&cluster, &nhc)?;
    an_excluded_node_is_held_and_a_timeout_starts_nothing_further(&cluster, &nhc)?;
    a_missing_node_fails_and_its_remediation_vanishes(&cluster, &nhc)?;
    a_migrated_health_check_is_accepted(&cluster)?;
    assert!(!cluster.is_ordered("bystander")?);
    Ok(())
}

fn wait_for_order(cluster: &TestCluster, node: &str, is_wanted: bool) -> Result<()> {
    wait_for(&format!("the order of {node}"), TIMEOUT, || {
        Ok((cluster.is_ordered(node)? == is_wanted).then_some(()))
    })
}

fn succeeded_is_unknown_until_the_boot_ends(cluster: &TestCluster, nhc: &SimulatedNhc) -> Result<()> {
    nhc.must_remediate(PLAIN_TEMPLATE, "plain")?;
    assert_eq!(nhc.succeeded_at("plain", "Fencing")?, "Unknown");
    wait_for_order(cluster, "plain", true)?;
    cluster.reboot("plain")?;
    assert_eq!(nhc.succeeded_at("plain", "Rebooted")?, "True");
    let kubeconfig = cluster.plane.kubeconfig().to_string_lossy();
    let explained = sbdctl(&["explain", "plain", "--kubeconfig", &kubeconfig], "").ok().stdout;
    assert!(
        explained.contains("Remediation nhc/plain") && explained.contains("Evidence: NewBoot"),
        "{explained}"
    );
    nhc.delete("plain")
}

fn the_annotation_names_the_node_once_and_for_all(cluster: &TestCluster, nhc: &SimulatedNhc) -> Result<()> {
    let label = format!("{}=True", names::EXCLUDE);
    cluster.admin().run(&["label", "node", "suffixed", &label])?;
    let name = nhc.must_remediate(SAMPLE, "suffixed")?;
    assert!(name.starts_with("suffixed-"), "{name}");
    wait_for_order(cluster, "suffixed", true)?;
    nhc.annotate(&name, names::NODE_NAME, "bystander")?;
    assert_eq!(nhc.succeeded_at(&name, "Fencing")?, "Unknown");
    nhc.delete(&name)?;
    wait_for_order(cluster, "suffixed", false)
}

fn an_excluded_node_is_held_and_a_timeout_starts_nothing_further(
    cluster: &TestCluster,
    nhc: &SimulatedNhc,
) -> Result<()> {
    cluster.admin().run(&["label", "node", "excluded", &format!("{}=true", names::EXCLUDE)])?;
    nhc.must_remediate(PLAIN_TEMPLATE, "excluded")?;
    assert_eq!(nhc.succeeded_at("excluded", "HeldByExcluded")?, "Unknown");
    nhc.annotate("excluded", names::NHC_TIMED_OUT, "2026-01-01T00:00:00Z")?;
    assert_eq!(nhc.succeeded_at("excluded", "CalledOff")?, "False");
    cluster.admin().run(&["label", "node", "excluded", &format!("{}-", names::EXCLUDE)])?;
    // A second request shows when the operator has seen the label go.
    let again = nhc.must_remediate(SAMPLE, "excluded")?;
    nhc.succeeded_at(&again, "Fencing")?;
    assert_eq!(nhc.succeeded_at("excluded", "CalledOff")?, "False");
    nhc.delete(&again)?;
    wait_for_order(cluster, "excluded", false)
}

fn a_missing_node_fails_and_its_remediation_vanishes(
    cluster: &TestCluster,
    nhc: &SimulatedNhc,
) -> Result<()> {
    nhc.must_remediate(PLAIN_TEMPLATE, "gone")?;
    nhc.succeeded_at("gone", "Fencing")?;
    cluster.admin().run(&["delete", "node", "gone"])?;
    assert_eq!(nhc.succeeded_at("gone", "NodeGone")?, "False");
    nhc.delete("gone")
}

fn a_migrated_health_check_is_accepted(cluster: &TestCluster) -> Result<()> {
    let migrated = sbdctl(&["migrate"], crate::migrate::SAMPLE).ok().stdout;
    cluster.admin().output(&["create", "--dry-run=server", "-f", "-"], Some(&migrated))?.success().map(drop)
}
