//! What Node Health Check expects of a remediator. One control plane serves every clause, each on
//! a node of its own.

mod player;
mod samples;

use crate::stage::{PATIENCE, Stage};
use crate::support::sbdctl;
use anyhow::Result;
use player::{OLD, Player, SAMPLE};
use sbd_api::names;
use sbd_e2e::wait_for;

#[test]
fn the_contract_with_node_health_check_holds() -> Result<()> {
    let stage = Stage::start(&["plain", "suffixed", "excluded", "gone", "bystander"])?;
    let nhc = Player::install(&stage)?;
    it_is_unknown_while_working_and_true_once_the_boot_is_over(&stage, &nhc)?;
    the_annotation_names_the_node_once_and_for_all(&stage, &nhc)?;
    an_excluded_node_is_held_and_a_timeout_starts_nothing_further(&stage, &nhc)?;
    a_missing_node_fails_and_its_remediation_vanishes(&stage, &nhc)?;
    a_migrated_health_check_is_accepted(&stage)?;
    assert!(!stage.is_ordered("bystander")?);
    Ok(())
}

fn wait_for_order(stage: &Stage, node: &str, is_wanted: bool) -> Result<()> {
    wait_for(&format!("the order of {node}"), PATIENCE, || {
        Ok((stage.is_ordered(node)? == is_wanted).then_some(()))
    })
}

fn it_is_unknown_while_working_and_true_once_the_boot_is_over(stage: &Stage, nhc: &Player) -> Result<()> {
    nhc.must_remediate(OLD, "plain")?;
    assert_eq!(nhc.succeeded_at("plain", "Fencing")?, "Unknown");
    wait_for_order(stage, "plain", true)?;
    stage.reboot("plain")?;
    assert_eq!(nhc.succeeded_at("plain", "Rebooted")?, "True");
    let kubeconfig = stage.plane.kubeconfig().to_string_lossy();
    let story = sbdctl(&["explain", "plain", "--kubeconfig", &kubeconfig], "").ok().stdout;
    assert!(story.contains("Remediation nhc/plain") && story.contains("Evidence: NewBoot"), "{story}");
    nhc.delete("plain")
}

fn the_annotation_names_the_node_once_and_for_all(stage: &Stage, nhc: &Player) -> Result<()> {
    let label = format!("{}=True", names::EXCLUDE);
    stage.admin().run(&["label", "node", "suffixed", &label])?;
    let name = nhc.must_remediate(SAMPLE, "suffixed")?;
    assert!(name.starts_with("suffixed-"), "{name}");
    wait_for_order(stage, "suffixed", true)?;
    nhc.annotate(&name, names::NODE_NAME, "bystander")?;
    assert_eq!(nhc.succeeded_at(&name, "Fencing")?, "Unknown");
    nhc.delete(&name)?;
    wait_for_order(stage, "suffixed", false)
}

fn an_excluded_node_is_held_and_a_timeout_starts_nothing_further(stage: &Stage, nhc: &Player) -> Result<()> {
    stage.admin().run(&["label", "node", "excluded", &format!("{}=true", names::EXCLUDE)])?;
    nhc.must_remediate(OLD, "excluded")?;
    assert_eq!(nhc.succeeded_at("excluded", "HeldByExcluded")?, "Unknown");
    nhc.annotate("excluded", names::NHC_TIMED_OUT, "2026-01-01T00:00:00Z")?;
    assert_eq!(nhc.succeeded_at("excluded", "CalledOff")?, "False");
    stage.admin().run(&["label", "node", "excluded", &format!("{}-", names::EXCLUDE)])?;
    // A second request shows when the operator has seen the label go.
    let again = nhc.must_remediate(SAMPLE, "excluded")?;
    nhc.succeeded_at(&again, "Fencing")?;
    assert_eq!(nhc.succeeded_at("excluded", "CalledOff")?, "False");
    nhc.delete(&again)?;
    wait_for_order(stage, "excluded", false)
}

fn a_missing_node_fails_and_its_remediation_vanishes(stage: &Stage, nhc: &Player) -> Result<()> {
    nhc.must_remediate(OLD, "gone")?;
    nhc.succeeded_at("gone", "Fencing")?;
    stage.admin().run(&["delete", "node", "gone"])?;
    assert_eq!(nhc.succeeded_at("gone", "NodeGone")?, "False");
    nhc.delete("gone")
}

fn a_migrated_health_check_is_accepted(stage: &Stage) -> Result<()> {
    let migrated = sbdctl(&["migrate"], crate::migrate::SAMPLE).ok().stdout;
    stage.admin().output(&["create", "--dry-run=server", "-f", "-"], Some(&migrated))?.success().map(drop)
}
