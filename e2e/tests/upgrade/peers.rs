//! Peers during an upgrade and a rollback. An observer of the first release knows nothing of peers, and must
//! never prove a node dead that lives through them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sbd_api::lease::{Annotation, Capabilities, NodeLease};
use sbd_e2e::{Lab, Node, Release, Witness, holds_for, product, wait_for};
use serde_json::json;

use crate::installer::Installer;
use crate::support::*;
use crate::{first_release, mix_agents, other_nodes, rollout, wait_until_rolled_out};

const TIMEOUT: Duration = Duration::from_secs(10);

#[test]
fn peers_wait_for_the_last_old_agent_and_an_old_observer_never_proves_a_node_that_they_hear() -> Result<()> {
    let (old, new, installer) = (first_release()?, Release::current(), Installer::Kustomize);
    let lab = Lab::bare()?;
    old.import_image(&lab)?;
    new.import_image(&lab)?;
    installer.install(&lab, &old)?;
    product::configure(&lab, json!({"sbdTimeoutSeconds": TIMEOUT.as_secs()}))?;
    wait_until_rolled_out(&lab, &old)?;

    rollout::pause(&lab)?;
    installer.upgrade(&lab, &new)?;
    rollout::wait_for_operator(&lab, &new)?;
    reconfigure(&lab, json!({"peerWitness": true}))?;
    mix_agents(&lab, Node::N3, &old, &new)?;
    holds_for("no node names peers while an old agent runs", 3 * TIMEOUT, || {
        Node::ALL.into_iter().try_for_each(|node| {
            ensure!(lab.kubectl().witnesses(node)?.is_default(), "{node} names peers");
            Ok(())
        })
    })?;
    rollout::resume(&lab)?;
    wait_until_rolled_out(&lab, &new)?;
    lab.kubectl().wait_for_peers(false)?;

    // The rollback comes at the worst time: peers are still on, and one node has no other witness.
    let node = node_without_operator(&lab)?;
    workload_on(&lab, node)?;
    let (uid, [old_observer, _new_peer]) = (pod_uid(&lab)?, other_nodes(node));
    lab.kubectl().run(&["cordon", node.name()])?;
    rollout::pause(&lab)?;
    [Witness::Api, Witness::Storage].into_iter().try_for_each(|witness| lab.cut(node, witness))?;
    installer.roll_back(&lab, &old)?;
    rollout::wait_for_operator(&lab, &old)?;
    rollout::replace(&lab, old_observer, &old)?;
    wait_until_observing(&lab, old_observer)?;
    nothing_is_released_for(&lab, node, &uid, 3 * TIMEOUT)?;
    let proofs =
        lab.kubectl().remediations()?.into_iter().filter(|found| found["status"]["evidence"].is_object());
    ensure!(proofs.count() == 0, "{node} was proven dead");

    [Witness::Api, Witness::Storage].into_iter().try_for_each(|witness| lab.heal(node, witness))?;
    lab.kubectl().run(&["uncordon", node.name()])?;
    rollout::resume(&lab)?;
    wait_until_rolled_out(&lab, &old)?;
    ensure!(pod_uid(&lab)? == uid, "the pod was replaced");
    lab.finish(&[])
}

/// The operator's Deployment could not be rolled back while one of its pods is cut off.
fn node_without_operator(lab: &Lab) -> Result<Node> {
    let taken = pods(lab, "sbd-operator")?.iter().map(node_of).collect::<Result<Vec<_>>>()?;
    Node::ALL.into_iter().find(|node| !taken.contains(node)).context("every node runs the operator")
}

/// Waits until the first release's agent on `node` reports as an observer that reads the device.
fn wait_until_observing(lab: &Lab, node: Node) -> Result<()> {
    wait_for(&format!("{node} to observe"), WAIT_LIMIT, || {
        let lease = serde_json::from_value(lab.kubectl().object(&format!("lease/{node}"))?)?;
        let is_old = !Capabilities::read(&lease).is_some_and(|can| can.can_hand_over);
        Ok(NodeLease::from(&lease).report.and_then(|report| report.findings).filter(|_| is_old).map(drop))
    })
}
