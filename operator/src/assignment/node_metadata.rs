//! Plans the labels, annotations and storage condition that show a node's state on its Node. It does no I/O.

use super::write::Write;
use crate::cluster::{Cluster, FleetHealth, Member, progress, targets_current_boot};
use sbd_api::config::SBDConfigSpec as Spec;
use sbd_api::lease::DeviceState;
use sbd_api::names::{self, kube_fencing};
use sbd_api::node::NodeView;
use sbd_protocol::remediation::Stage;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How long a node must lack the device before its Node says so. In an outage of all storage, the
/// nodes find out at different times.
const REPORT_LOSS_AFTER: Duration = Duration::from_secs(5);

/// Returns each write, with the name of its Node.
pub fn plan(cluster: &Cluster, health: &FleetHealth) -> Vec<(String, Write)> {
    let has_device = |member: &Member| matches!(member.device, Some((DeviceState::Ok, _)));
    let reachable = health.groups.iter().filter(|(_, group)| group.members.values().any(has_device));
    let configs_with_device: BTreeSet<_> = reachable.map(|(config, _)| &**config).collect();
    let mut writes = Vec::new();
    for (name, node) in &cluster.nodes {
        let config = cluster.config_name_of(node);
        let member = config.and_then(|config| health.groups.get(config)?.members.get(name));
        let spec = config.and_then(|config| cluster.config(config)).map(|view| &view.config.spec);
        // A Node gets one patch in each pass, so its annotations wait until its labels are right.
        let patch = label_patch(node, config, spec, member.is_some_and(|member| member.is_armed))
            .or_else(|| kube_fencing_patch(cluster, spec, node));
        writes.extend(patch.map(|patch| (name.clone(), Write::PatchNode(json!({ "metadata": patch })))));

        let device = member.and_then(|member| member.device);
        let some_node_has_device = config.is_some_and(|config| configs_with_device.contains(config));
        // A node has lost the device only if another node still has it. An outage for all is no fault of
        // this node.
        let is_lost = device.is_some_and(|(state, since)| {
            let is_bad = matches!(state, DeviceState::Blank | DeviceState::Refused | DeviceState::Failing);
            is_bad && some_node_has_device && health.assessed_at >= since + REPORT_LOSS_AFTER
        });
        // The condition stays while the node is down, or Node Health Check would take False for a recovery.
        let uses_storage = spec.is_some_and(Spec::has_storage) && member.is_some();
        let is_unknown = uses_storage && matches!(device, None | Some((DeviceState::Unknown, _)));
        if config.is_none() && node.conditions.contains_key(names::STORAGE_UNHEALTHY) {
            writes.push((name.clone(), Write::RemoveStorageCondition));
        } else if !is_unknown && is_lost != node.has_condition(names::STORAGE_UNHEALTHY, "True") {
            let message = if member.is_some_and(has_device) {
                "The SBD device is reachable"
            } else if some_node_has_device {
                cluster.report(name).and_then(|report| report.device_problem.as_deref()).unwrap_or_default()
            } else if uses_storage {
                "No node can reach the SBD device (as of lastTransitionTime)"
            } else {
                "The node uses no SBD device"
            };
            writes.push((name.clone(), Write::StorageUnhealthy(is_lost, message.into())));
        }
    }
    writes
}

/// The patch that sets the config label, the armed label and the config's `armedLabel`, if one is needed.
fn label_patch(node: &NodeView, config: Option<&str>, spec: Option<&Spec>, is_armed: bool) -> Option<Value> {
    let custom = spec.and_then(|spec| spec.armed_label.as_deref()).filter(|_| is_armed);
    let armed = is_armed.then_some("true");
    // `None` removes a label. An earlier `armedLabel` is removed, unless the next line sets it again.
    let mut wanted = BTreeMap::from_iter(node.armed_label.as_deref().map(|old| (old, None)));
    wanted.extend(custom.map(|key| (key, armed)));
    wanted.extend([(names::CONFIG, config), (names::ARMED, armed)]);
    let is_done = node.armed_label.as_deref() == custom
        && wanted.iter().all(|(key, value)| node.labels.get(*key).map(String::as_str) == *value);
    (!is_done).then(|| json!({ "labels": wanted, "annotations": { names::ARMED_LABEL: custom } }))
}

/// The patch that sets `fencing/enabled` and `fencing/state` as kube-fencing's own programs would, if one
/// is needed. It is a compare-and-swap, so that a `fencing/enabled` that a person set is never overwritten.
fn kube_fencing_patch(cluster: &Cluster, spec: Option<&Spec>, node: &NodeView) -> Option<Value> {
    let is_used = spec.and_then(|spec| spec.power_fencing.as_ref()?.kube_fencing.as_ref()).is_some();
    if !is_used && !node.is_our_fencing_enabled || cluster.awaits_templates(node) {
        return None;
    }
    let power = cluster.power_config(node);
    let is_on = is_used && power.has_agent == Some(true) && matches!(power.method, Some(Ok(_)));
    let current = |key| node.kube_fencing.get(key).map(String::as_str);
    // The marker `SWITCHED_ON` records that the operator set `fencing/enabled`, and so may remove it.
    let with_marker = |value| BTreeMap::from([(kube_fencing::ENABLED, value), (names::SWITCHED_ON, value)]);
    let mut changes = match (current(kube_fencing::ENABLED), node.is_our_fencing_enabled) {
        (None, _) if is_on => with_marker(Some("true")),
        (Some("true"), true) if !is_on => with_marker(None),
        // The value is already right, or it is not the operator's to change.
        (Some("true"), true) | (_, false) => BTreeMap::new(),
        // The value is no longer the operator's, so only the marker goes.
        (_, true) => BTreeMap::from([(names::SWITCHED_ON, None)]),
    };
    let state = fencing_state(cluster, node).filter(|_| is_used);
    if current(kube_fencing::STATE) != state {
        changes.insert(kube_fencing::STATE, state);
    }
    (!changes.is_empty()).then(|| json!({ "resourceVersion": node.resource_version, "annotations": changes }))
}

/// The value of `fencing/state`, from the most advanced remediation of the node's current boot.
fn fencing_state(cluster: &Cluster, node: &NodeView) -> Option<&'static str> {
    let current =
        cluster.remediations.of_node(&node.name).filter(|request| targets_current_boot(request, node));
    let all: Vec<_> = current.map(progress).filter(|progress| !progress.stage.is_final()).collect();
    if all.iter().any(|progress| progress.has_succeeded()) {
        return Some("fenced");
    }
    let under_way = all.iter().filter(|open| !matches!(open.stage, Stage::PowerFailed | Stage::Outlived));
    // `max` is `Some(true)` if any of them has passed the brakes, and `None` if none is under way.
    match under_way.map(|progress| progress.is_admitted).max() {
        Some(is_admitted) => Some(if is_admitted { "started" } else { "pending" }),
        None => (!all.is_empty()).then_some("failed"),
    }
}
