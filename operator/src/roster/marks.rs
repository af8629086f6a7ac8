//! The labels, annotations and condition that show on a Node how it stands. No I/O.

use super::plan::Write;
use crate::cluster::{Census, Cluster, ConfigView, Group, NodeView, Wiring};
use crate::remedy::reasons;
use sbd_api::lease::DeviceState;
use sbd_api::names::{self, kube_fencing};
use sbd_protocol::Time;
use sbd_protocol::remediation::Stage;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How long a node lacks the device before its Node says so. In a general outage, nodes find out
/// at different times.
const LOST_FOR: Duration = Duration::from_secs(5);

pub fn plan(cluster: &Cluster, census: &Census) -> Vec<(String, Write)> {
    let has_device =
        |group: &Group| group.members.values().any(|it| matches!(it.device, Some((DeviceState::Ok, _))));
    let with_device: BTreeSet<_> =
        census.groups.iter().filter(|(_, it)| has_device(it)).map(|(name, _)| &**name).collect();
    let mut writes = Vec::new();
    for (name, node) in &cluster.nodes {
        let config = cluster.config_of(node);
        let member = config.and_then(|config| census.groups.get(config)?.members.get(name));
        let view = config.and_then(|config| cluster.config(config));
        let marks = labels(node, config, view, member.is_some_and(|it| it.is_armed))
            .or_else(|| annotations(cluster, view, node));
        writes.extend(marks.map(|metadata| (name.clone(), Write::Mark(metadata))));
        let is_lost = config.is_some_and(|config| with_device.contains(config))
            && member.is_some_and(|it| has_lost(it.device, census.taken));
        // Node Health Check would take a change to False for a recovery, though the node has only gone down.
        let is_unknown = view.is_some_and(|view| view.config.spec.has_storage())
            && member.is_some_and(|member| matches!(member.device, None | Some((DeviceState::Unknown, _))));
        if !is_unknown && is_lost != node.has_condition(names::STORAGE_UNHEALTHY, "True") {
            let problem = cluster.lease(name).and_then(|it| it.report.as_ref()?.device_problem.clone());
            writes
                .push((name.clone(), Write::StorageUnhealthy(is_lost.then(|| problem.unwrap_or_default()))));
        }
    }
    writes
}

fn has_lost(device: Option<(DeviceState, Time)>, now: Time) -> bool {
    device.is_some_and(|(state, since)| {
        matches!(state, DeviceState::Blank | DeviceState::Refused | DeviceState::Failing)
            && now >= since + LOST_FOR
    })
}

fn labels(node: &NodeView, config: Option<&str>, view: Option<&ConfigView>, is_armed: bool) -> Option<Value> {
    let further = view.and_then(|it| it.config.spec.armed_label.as_deref()).filter(|_| is_armed);
    let armed = is_armed.then_some("true");
    let mut wanted = BTreeMap::from_iter(node.armed_label.as_deref().map(|old| (old, None)));
    wanted.extend(further.map(|key| (key, armed)));
    wanted.extend([(names::CONFIG, config), (names::ARMED, armed)]);
    let is_done = node.armed_label.as_deref() == further
        && wanted.iter().all(|(key, value)| node.labels.get(*key).map(String::as_str) == *value);
    (!is_done).then(|| json!({ "labels": wanted, "annotations": { names::ARMED_LABEL: further } }))
}

/// What kube-fencing's switcher and controller write. By compare-and-swap, so that a person's
/// `fencing/enabled` is never overwritten.
fn annotations(cluster: &Cluster, config: Option<&ConfigView>, node: &NodeView) -> Option<Value> {
    let is_used = config
        .and_then(|it| it.config.spec.power_fencing.as_ref())
        .is_some_and(|it| it.kube_fencing.is_some());
    if !is_used && !node.is_switched_on || cluster.awaits_templates(node) {
        return None;
    }
    let wiring = Wiring::of(cluster, config, node);
    let is_on = is_used && wiring.has_agent == Some(true) && matches!(wiring.means, Some(Ok(_)));
    let mut changes = BTreeMap::new();
    match (node.fencing.get(kube_fencing::ENABLED).map(String::as_str), node.is_switched_on) {
        (None, _) if is_on => {
            changes.extend([(kube_fencing::ENABLED, Some("true")), (names::SWITCHED_ON, Some("true"))])
        }
        (Some("true"), true) if is_on => {}
        (Some("true"), true) => changes.extend([(kube_fencing::ENABLED, None), (names::SWITCHED_ON, None)]),
        (_, true) => changes.extend([(names::SWITCHED_ON, None)]),
        (_, false) => {}
    }
    let state = state(cluster, node).filter(|_| is_used);
    if node.fencing.get(kube_fencing::STATE).map(String::as_str) != state {
        changes.insert(kube_fencing::STATE, state);
    }
    (!changes.is_empty()).then(|| json!({ "resourceVersion": node.resource_version, "annotations": changes }))
}

/// Of the remediation of this boot that has got furthest.
fn state(cluster: &Cluster, node: &NodeView) -> Option<&'static str> {
    let records = cluster.remediations_of(&node.name).map(reasons::record);
    let current = records.filter(|&record| node.is_target(record) && !record.stage.is_final());
    let ranked = current.map(|record| match record.stage {
        _ if record.has_succeeded() => (3, "fenced"),
        Stage::PowerFailed | Stage::Outlived => (0, "failed"),
        _ if record.is_admitted => (2, "started"),
        _ => (1, "pending"),
    });
    ranked.max().map(|(_, state)| state)
}
