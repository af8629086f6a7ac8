//! An upgrade from the first release to this checkout, and a rollback, as `docs/upgrade.md`
//! describes them. They need root and both images: run them with `make test-upgrade`.

mod agents;
mod block_volume;
mod chart_config;
mod failover;
mod installer;
mod peers;
mod rollout;
#[expect(dead_code, reason = "the other scenarios use the rest")]
#[path = "../scenarios/support.rs"]
mod support;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use sbd_e2e::{Lab, Node, Nodes, Release, StorageMode, product, unix_time, wait_for};
use sbd_protocol::remediation::MIN_KUBELET_WAIT;
use serde_json::json;

use failover::Victim;
use installer::Installer;
use support::{SHORT_TIMEOUT, WAIT_LIMIT, node_without_leader, run};

#[test]
fn helm_upgrades_and_rolls_back_while_nodes_fail() -> Result<()> {
    upgrade_and_roll_back(Installer::Helm)
}

#[test]
fn kustomize_upgrades_and_rolls_back_while_nodes_fail() -> Result<()> {
    upgrade_and_roll_back(Installer::Kustomize)
}

fn first_release() -> Result<Release> {
    let commit =
        std::env::var("FIRST_RELEASE").context("FIRST_RELEASE is not set: run `make test-upgrade`")?;
    Release::of_commit(&commit)
}

fn upgrade_and_roll_back(installer: Installer) -> Result<()> {
    let (old, new) = (first_release()?, Release::current());
    agents::ensure_programs_differ(&old, &new)?;
    let started = unix_time();
    let report = |step: &str| println!("{installer:?}, {:.0} s: {step}", unix_time() - started);

    let lab = Lab::bare()?;
    old.import_image(&lab)?;
    new.import_image(&lab)?;
    installer.install(&lab, &old)?;
    product::configure(&lab, json!({"sbdTimeoutSeconds": SHORT_TIMEOUT.as_secs()}))?;
    wait_until_rolled_out(&lab, &old)?;
    report("the first release is installed");

    // Each node is the victim of one of the next three steps, so that no back-off delays a step.
    let first = node_without_leader(&lab)?;
    let [second, third] = other_nodes(first);

    rollout::pause(&lab)?;
    upgrade_during_a_remediation(&lab, installer, &new, first)?;
    report("the new operator has finished the old operator's remediation");

    mix_agents(&lab, second, &old, &new)?;
    let victim = Victim::with_workload(&lab, second, "mixed-upgrade")?;
    victim.lose_power()?;
    victim.wait_for_failover()?;
    victim.power_on_and_recover()?;
    report("new agents have proven an old agent's node dead");

    rollout::resume(&lab)?;
    wait_until_rolled_out(&lab, &new)?;
    lab.ensure_no_resets()?;
    report("the upgrade is complete");

    rollout::pause(&lab)?;
    installer.roll_back(&lab, &old)?;
    rollout::wait_for_operator(&lab, &old)?;
    mix_agents(&lab, third, &new, &old)?;
    lab.ensure_no_resets()?;
    // The node must stay down for longer than the kubelet's wait, or it is back before anything is released.
    lab.boot_delay(third, (2 * MIN_KUBELET_WAIT).as_secs().try_into()?)?;
    let victim = Victim::with_workload(&lab, third, "mixed-rollback")?;
    victim.request_fencing()?;
    victim.wait_for_failover()?;
    victim.wait_for_recovery()?;
    report("the old operator has fenced a new agent's node");

    rollout::resume(&lab)?;
    wait_until_rolled_out(&lab, &old)?;
    let victim = Victim::with_workload(&lab, first, "rolled-back")?;
    victim.lose_power()?;
    victim.wait_for_failover()?;
    report("the rollback is complete, and a failover works");

    lab.finish(&[third])
}

/// The old operator orders a node's reset, and the new operator releases the node's workloads.
fn upgrade_during_a_remediation(lab: &Lab, installer: Installer, new: &Release, node: Node) -> Result<()> {
    let victim = Victim::with_workload(lab, node, "in-flight")?;
    victim.lose_power()?;
    victim.request_fencing()?;
    // No proof can be made without the storage, so the remediation waits however long the upgrade takes.
    lab.storage(Nodes::All, StorageMode::Fail)?;
    let before = lab.kubectl().wait_for_remediation(node, |status| status["orderedAt"].is_string())?;

    installer.upgrade(lab, new)?;
    rollout::wait_for_operator(lab, new)?;
    let status = &lab.kubectl().remediation(node)?["status"];
    ensure!(status["evidence"].is_null(), "{node} was proven dead before the new operator led: {status}");

    lab.storage(Nodes::All, StorageMode::Ok)?;
    let after = victim.wait_for_failover()?;
    for field in ["bootID", "acceptedAt", "orderedAt"] {
        ensure!(after[field] == before[field], "the upgrade changed {field}, from {before} to {after}");
    }
    victim.power_on_and_recover()
}

/// Continues a paused rollout by hand, until only the node `last` still runs the agent of `from`.
fn mix_agents(lab: &Lab, last: Node, from: &Release, to: &Release) -> Result<()> {
    for node in other_nodes(last) {
        rollout::replace(lab, node, to)?;
        wait_for_status_check(lab, to)?;
    }
    for node in Node::ALL {
        agents::ensure_runs(lab, node, if node == last { from } else { to })?;
    }
    Ok(())
}

fn wait_until_rolled_out(lab: &Lab, release: &Release) -> Result<()> {
    rollout::wait_for_operator(lab, release)?;
    rollout::wait_for_agents(lab, release)?;
    wait_for_status_check(lab, release)
}

/// Waits until the release's own `sbdctl` finds every node protected.
fn wait_for_status_check(lab: &Lab, release: &Release) -> Result<()> {
    wait_for("`sbdctl status --check` to pass", WAIT_LIMIT, || {
        let mut command = Command::new(release.program("sbdctl"));
        command.args(["status", "--check"]);
        let output = run(lab.kubectl(), command)?;
        ensure!(output.status.success(), "it printed:\n{}{}", output.stdout, output.stderr);
        Ok(Some(()))
    })
}

fn other_nodes(node: Node) -> [Node; 2] {
    match node {
        Node::N1 => [Node::N2, Node::N3],
        Node::N2 => [Node::N1, Node::N3],
        Node::N3 => [Node::N1, Node::N2],
    }
}
