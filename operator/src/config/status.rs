//! Computes an SBDConfig's status: which nodes are protected, and the first thing to fix.

use super::claim::{self, Plan};
use super::context::Context;
use super::{daemon_set, detect_only, peers};
use crate::cluster::{Cluster, ConfigView, FleetHealth, Group, list_names};
use crate::reasons::Reason;
use kube::ResourceExt;
use sbd_api::conditions::{self, ConditionUpdate, READY};
use sbd_api::config::{MAX_LISTED_NODES, SBDConfigStatus as Status, Unprotected};
use sbd_api::lease::{DeviceState, Finding};
use sbd_api::protection::{Cause, UnprotectedReason};
use sbd_api::{SBDConfig, format_duration};
use sbd_protocol::Time;
use sbd_protocol::observer::NoProofReason;
use sbd_protocol::remediation::Storm;
use sbd_service::ApiError;
use std::time::Duration;

/// How long after one agent has formatted the device the others may still find it blank.
const FORMAT_VISIBLE_WITHIN: Duration = Duration::from_secs(5);

/// Builds the config's new status. `refusal` is the API server's error, if it refused the claim or the
/// DaemonSet. `key_ready` is the PeerKeyReady condition.
pub fn render(
    ctx: &Context,
    health: &FleetHealth,
    view: &ConfigView,
    refusal: Option<ApiError>,
    key_ready: Option<&ConditionUpdate>,
) -> Status {
    let (cluster, config, no_nodes) = (&*ctx.cache.borrow(), &view.config, Group::default());
    let mut status = config.status.clone().unwrap_or_default();
    let (is_ours, now) = (cluster.is_in_our_namespace(config), health.assessed_at);
    let group = health.groups.get(&config.name_any()).filter(|_| is_ours).unwrap_or(&no_nodes);
    set_node_counts(&mut status, cluster, group);
    // A condition whose update is `None` is removed.
    let updates = match &view.effective {
        Ok(_) | Err(_) if !is_ours => {
            let message = format!(
                "an SBDConfig starts privileged pods, so it works only in {}: create it there",
                cluster.namespace
            );
            vec![(READY, Some(Reason::WrongNamespace.condition(false, message)))]
        }
        Err(problem) => {
            let message = format!("{problem}; the agents keep their old settings until this is fixed");
            vec![(READY, Some(Reason::Invalid.condition(false, message)))]
        }
        Ok(effective) => {
            let plan = claim::plan(cluster, config, effective);
            (status.claim_name, status.device_uuid) = match &plan {
                Plan::Use(claim) => (claim.metadata.name.clone(), claim.uid()),
                Plan::NoStorage => (None, None),
                // The agents keep their old device until the new one can be used.
                Plan::Create(_) | Plan::Wait(_) => (status.claim_name, status.device_uuid),
            };
            status.effective = Some(effective.timings());
            // This rounds up to the next whole second.
            let failover = Duration::from_secs(group.failover.as_secs() + 1);
            status.failover_time = config.spec.has_watchdog().then(|| format_duration(failover));
            let seen = status.detection.take().unwrap_or_default();
            status.detection = config.spec.is_detect_only().then(|| detect_only::update(ctx, group, seen));
            let (storage, overlap) = (storage_ready(cluster, group, &plan, now), overlap(cluster, config));
            let power = effective.power.map(|_| power_ready(group));
            let peers_ready = peers::update(&mut status, cluster, config, group);
            let ready = match refusal {
                Some(error) => Reason::Refused.condition(false, error.to_string()),
                None if overlap.holds == Some(true) => {
                    Reason::SelectorOverlap.condition(false, &overlap.message)
                }
                None => ready(&status, group, &plan, storage.as_ref(), power.as_ref(), peers_ready.as_ref()),
            };
            vec![
                (READY, Some(ready)),
                (conditions::DAEMON_SET_READY, Some(daemon_set_ready(cluster, config, group))),
                (conditions::SHARED_STORAGE_READY, storage),
                (conditions::POWER_FENCING_READY, power),
                (conditions::PEERS_READY, peers_ready),
                (conditions::PEER_KEY_READY, key_ready.filter(|_| config.spec.peer_witness).cloned()),
                (conditions::SELECTOR_OVERLAP, Some(overlap)),
                (conditions::STORM, Some(storm(group, effective.brakes.cooldown, now))),
            ]
        }
    };
    let (generation, time) = (config.metadata.generation, jiff::Timestamp::now());
    for (kind, update) in updates {
        match update {
            Some(update) => conditions::set(&mut status.conditions, kind, update, generation, time),
            None => status.conditions.retain(|old| old.type_ != kind),
        }
    }
    Status { observed_generation: generation, ..status }
}

/// Sets the status's counts of nodes, and its lists of observers and of unprotected nodes.
fn set_node_counts(status: &mut Status, cluster: &Cluster, group: &Group) {
    let entry = |(node, why): (&String, &UnprotectedReason)| Unprotected {
        node: node.clone(),
        reason: why.code.clone(),
        message: why.message.clone(),
    };
    status.unprotected = unprotected(group).take(MAX_LISTED_NODES).map(entry).collect();
    status.power_problems = power_problems(group).take(MAX_LISTED_NODES).map(entry).collect();
    status.total_nodes = group.members.len();
    status.ready_nodes = group.members.values().filter(|member| member.unprotected.is_none()).count();
    status.armed_nodes = group.members.values().filter(|member| member.is_armed).count();
    status.protected = Some(format!("{}/{}", status.ready_nodes, status.total_nodes));
    status.observers = group.members.keys().filter(|node| cluster.is_observer(node)).cloned().collect();
}

fn unprotected(group: &Group) -> impl Iterator<Item = (&String, &UnprotectedReason)> {
    group.members.iter().filter_map(|(node, member)| Some((node, member.unprotected.as_ref()?)))
}

/// The nodes whose power could not be cut, without those that have opted out.
fn power_problems(group: &Group) -> impl Iterator<Item = (&String, &UnprotectedReason)> {
    let all = group.members.iter().filter_map(|(node, member)| Some((node, member.power_problem.as_ref()?)));
    all.filter(|(_, problem)| !problem.is(Cause::OptedOut))
}

/// Describes why `node` is not protected. Other nodes are counted with it only if they have the same cause.
fn describe_unprotected(group: &Group, node: &str, why: &UnprotectedReason) -> String {
    let (same, different): (Vec<_>, Vec<_>) =
        unprotected(group).filter(|(other, _)| *other != node).partition(|(_, cause)| *cause == why);
    let more = if same.is_empty() { String::new() } else { format!(" (and {} more)", same.len()) };
    let message = format!("{node}{more}: {}", why.message);
    if different.is_empty() {
        return message;
    }
    let names: Vec<_> = different.into_iter().map(|(other, _)| other).collect();
    format!("{message}. Not protected for other causes: {}", list_names(&names))
}

/// The Ready condition, which shows the first thing to fix. A node without peers is still protected, so a problem
/// with them shows only in the message.
fn ready(
    status: &Status,
    group: &Group,
    plan: &Plan,
    storage: Option<&ConditionUpdate>,
    power: Option<&ConditionUpdate>,
    peers: Option<&ConditionUpdate>,
) -> ConditionUpdate {
    let has_volume = matches!(plan, Plan::Use(claim) if claim::not_bound(claim).is_none());
    let is_fatal = |storage: &ConditionUpdate| storage.holds == Some(false) && status.ready_nodes == 0;
    let refusal = group.pod_refusal.as_ref().map(|refusal| Cause::NoAgent.because(refusal));
    if status.total_nodes == 0 {
        let message = "no node is selected: fix nodeSelector, or set it to {} for every Linux node";
        Reason::NoNodes.condition(false, message)
    } else if let Some((node, why)) = unprotected(group).find(|(_, why)| Some(*why) == refusal.as_ref()) {
        // This comes before the storage, because some claims are bound only once a pod uses them.
        Reason::Refused.condition(false, describe_unprotected(group, node, why))
    } else if let Some(storage) = storage.filter(|storage| !has_volume || is_fatal(storage)) {
        storage.clone()
    } else if status.total_nodes == 1 {
        Reason::OneNode.condition(false, "only one node is selected, and a second is needed to prove it dead")
    } else if let Some((node, why)) = unprotected(group).next() {
        ConditionUpdate::new(false, &why.code, describe_unprotected(group, node, why))
    } else if let Some(power) = power.filter(|power| power.holds != Some(true)) {
        power.clone()
    } else if let Some(storage) = storage.filter(|storage| storage.reason == Cause::NotShared.as_str()) {
        let message = format!("another observer still protects each node, but {}", storage.message);
        Reason::Protected.condition(true, message)
    } else if let Some(storage) = storage.filter(|storage| group.has_peers && storage.holds == Some(false)) {
        Reason::Protected.condition(true, format!("every node is protected, but {}", storage.message))
    } else if let Some(peers) = peers.filter(|peers| peers.holds == Some(false)) {
        Reason::Protected.condition(true, format!("every node is protected, but {}", peers.message))
    } else {
        Reason::Protected.condition(true, "every node is protected")
    }
}

/// The PowerFencingReady condition. A real problem is shown before a check that has not run yet.
fn power_ready(group: &Group) -> ConditionUpdate {
    match power_problems(group).min_by_key(|(_, problem)| problem.is(Cause::Unchecked)) {
        Some((node, why)) => ConditionUpdate::new(false, &why.code, format!("{node}: {}", why.message)),
        None => Reason::PowerReady.condition(true, "each node's power can be cut, unless it has opted out"),
    }
}

/// The SharedStorageReady condition. `None` if the config uses no storage.
fn storage_ready(cluster: &Cluster, group: &Group, plan: &Plan, now: Time) -> Option<ConditionUpdate> {
    match plan {
        Plan::NoStorage => None,
        Plan::Wait(condition) => Some(condition.clone()),
        Plan::Create(claim) => {
            Some(Reason::ClaimNotBound.condition(false, format!("creating the claim {}", claim.name_any())))
        }
        Plan::Use(claim) => claim::not_bound(claim).or_else(|| Some(device_ready(cluster, group, now))),
    }
}

/// The SharedStorageReady condition once the claim is bound, from what the agents say of the device.
fn device_ready(cluster: &Cluster, group: &Group, now: Time) -> ConditionUpdate {
    // The first node that reports this state, and since when it has.
    let first_with = |state| {
        let mut reports = group.members.iter().filter_map(|(node, member)| Some((node, member.device?)));
        reports.find_map(|(node, (reported, since))| (reported == state).then_some((node, since)))
    };
    let problem = |node: &str| {
        let problem = cluster.report(node).and_then(|report| report.device_problem.as_deref());
        format!("on {node}, {}", problem.unwrap_or("I/O to the SBD device fails"))
    };
    let (working, blank) = (first_with(DeviceState::Ok), first_with(DeviceState::Blank));
    if let Some((node, _)) = first_with(DeviceState::Refused) {
        Reason::DeviceRefused.condition(false, problem(node))
    } else if let Some(((user, working_since), (node, blank_since))) = working.zip(blank)
        && now >= working_since.max(blank_since) + FORMAT_VISIBLE_WITHIN
    {
        let message =
            format!("{node} does not see the SBD device that {user} uses: the volume is not shared");
        ConditionUpdate::new(false, Cause::NotShared.as_str(), message)
    } else if let Some((node, _)) = first_with(DeviceState::Failing) {
        Reason::DeviceFailing.condition(false, problem(node))
    } else if blank.is_some() {
        Reason::Formatting.condition(false, "the SBD device is blank, and is being formatted")
    } else if working.is_none() {
        ConditionUpdate::new(None, Cause::NoAgent.as_str(), "no agent has opened the SBD device yet")
    } else if let Some(message) =
        group.working_observers.iter().find_map(|observer| describe_unseen_writes(cluster, group, observer))
    {
        ConditionUpdate::new(false, Cause::NotShared.as_str(), message)
    } else if let Some((node, _)) = working
        && cluster.report(node).is_some_and(|report| report.device_problem.is_some())
    {
        Reason::Shared.condition(true, format!("the agents can reach the SBD device, but {}", problem(node)))
    } else {
        Reason::Shared.condition(true, "the agents can reach the SBD device")
    }
}

/// Describes the first node whose writes this observer reports that it does not see. One such observer
/// makes the storage not ready, although one good observer is enough to protect the node.
fn describe_unseen_writes(cluster: &Cluster, group: &Group, observer: &str) -> Option<String> {
    let findings = cluster.report(observer)?.findings.as_ref().filter(|findings| !findings.is_empty())?;
    group.members.keys().find_map(|node| {
        let Finding::Unprovable(why) = findings.get(&cluster.promise(node)?.seat.slot)? else { return None };
        (!matches!(why, NoProofReason::Unarmed | NoProofReason::SlotUnread))
            .then(|| format!("{observer} does not see {node}'s writes: {why}"))
    })
}

fn daemon_set_ready(cluster: &Cluster, config: &SBDConfig, group: &Group) -> ConditionUpdate {
    let Some(daemon_set) = cluster.daemon_sets.get(&daemon_set::name(config)) else {
        return Reason::NotCreated.condition(false, "the agents start once the storage is available");
    };
    let status = daemon_set.status.clone().unwrap_or_default();
    let (ready, updated, wanted) =
        (status.number_ready, status.updated_number_scheduled.unwrap_or(0), status.desired_number_scheduled);
    let is_ready = daemon_set::is_rolled_out(daemon_set) && wanted > 0;
    let reason = if is_ready { Reason::RolledOut } else { Reason::RollingOut };
    let mut message = format!("{ready} of {wanted} agents are ready, and {updated} are up to date");
    // The old agent keeps its node protected while the new one cannot start, so nothing else shows the cause.
    let ours = cluster.agent_pods.values().filter(|pod| group.members.contains_key(&pod.node));
    let mut stuck =
        ours.filter_map(|pod| Some((pod, pod.waits_for.as_ref().filter(|why| *why != "ContainerCreating")?)));
    if let Some(refusal) = group.pod_refusal.as_ref().filter(|_| !is_ready) {
        message += &format!("; {refusal}");
    } else if let Some((pod, why)) = stuck.next().filter(|_| !is_ready) {
        message +=
            &format!("; the agent on {} cannot start ({why}): describe the pod {}", pod.node, pod.name);
    }
    reason.condition(is_ready, message)
}

/// The SelectorOverlap condition: whether another config has taken nodes that this one selects.
fn overlap(cluster: &Cluster, config: &SBDConfig) -> ConditionUpdate {
    let selected = cluster.nodes.values().filter(|node| config.spec.selects(&node.labels));
    let owners = selected.filter_map(|node| Some((&node.name, cluster.config_name_of(node)?)));
    let mut taken = owners.filter(|(_, owner)| Some(*owner) != config.metadata.name.as_deref());
    let Some((node, owner)) = taken.next() else {
        return Reason::NoOverlap.condition(false, "no older SBDConfig selects these nodes");
    };
    let nodes = format!("{} of the selected nodes, such as {node},", taken.count() + 1);
    let message = format!("{nodes} belong to the older SBDConfig {owner}: change one nodeSelector");
    Reason::SelectorOverlap.condition(true, message)
}

/// The Storm condition: whether a mass failure, or the cooldown after one, blocks all orders.
fn storm(group: &Group, cooldown: Duration, now: Time) -> ConditionUpdate {
    if group.storm == Storm::Active {
        let message = format!(
            "Mass failure: {} of {} nodes are unhealthy ({}), which is more than brakes.maxUnhealthy allows, so no live node is reset",
            group.unhealthy.len(),
            group.members.len(),
            list_names(&group.unhealthy)
        );
        Reason::Storm.condition(true, message)
    } else if now < group.storm.holds_until(cooldown) {
        let message = format!("No live node is reset for {} after a mass failure", format_duration(cooldown));
        Reason::CoolingDown.condition(true, message)
    } else {
        Reason::NoStorm.condition(false, "No mass failure detected")
    }
}
