//! An SBDConfig's status: what is protected, and the first thing to fix.

use super::claim::{self, Plan};
use super::{daemon_set, detection};
use crate::Operator;
use crate::cluster::{Census, Cluster, ConfigView, Gap, Group};
use kube::ResourceExt;
use sbd_api::conditions::{
    self, ConditionUpdate, DAEMON_SET_READY, POWER_FENCING_READY, READY, SELECTOR_OVERLAP,
    SHARED_STORAGE_READY, STORM,
};
use sbd_api::config::{EffectiveConfig, SBDConfigStatus, Unprotected};
use sbd_api::lease::{DeviceState, Finding};
use sbd_api::{SBDConfig, format_duration};
use sbd_protocol::Time;
use sbd_protocol::observer::NoProofReason;
use sbd_protocol::remediation::Storm;
use std::time::Duration;

const MAX_LISTED: usize = 20;

/// How long after one agent has formatted the device the others may still find it blank.
const FORMAT_SEEN_BY: Duration = Duration::from_secs(5);

/// `refusal` is why the API server would not take the claim or the DaemonSet.
pub fn render(
    operator: &Operator,
    cluster: &Cluster,
    census: &Census,
    view: &ConfigView,
    refusal: Option<String>,
) -> SBDConfigStatus {
    let config = &view.config;
    let mut status = config.status.clone().unwrap_or_default();
    let is_at_home = config.namespace().as_ref() == Some(&cluster.namespace);
    let nobody = Group::default();
    let group = census.groups.get(&config.name_any()).filter(|_| is_at_home).unwrap_or(&nobody);
    count(&mut status, cluster, group);
    let verdicts = match (&view.effective, claim::plan(cluster, view)) {
        _ if !is_at_home => {
            let message = format!(
                "an SBDConfig starts privileged pods, so it is honoured only in {}: create it there",
                cluster.namespace
            );
            vec![(READY, ConditionUpdate::new(false, "WrongNamespace", message))]
        }
        (Ok(effective), Some(plan)) => {
            match &plan {
                Plan::Use(claim) => {
                    (status.claim_name, status.device_uuid) = (claim.metadata.name.clone(), claim.uid())
                }
                Plan::Without => (status.claim_name, status.device_uuid) = (None, None),
                _ => {}
            }
            status.effective = Some(effective.timings());
            status.failover_time = config
                .spec
                .has_watchdog()
                .then(|| format_duration(Duration::from_secs(group.failover.as_secs() + 1)));
            let seen = status.detection.take().unwrap_or_default();
            status.detection =
                config.spec.is_detect_only().then(|| detection::update(operator, cluster, group, seen));
            let (storage, overlap) = (storage(cluster, group, &plan, census.taken), overlap(cluster, config));
            let power = effective.power.map(|_| power(group));
            let ready = refusal.map_or_else(
                || ready(&status, &plan, storage.as_ref(), power.as_ref(), &overlap),
                |it| ConditionUpdate::new(false, "Refused", it),
            );
            let (agents, storm) = (agents(cluster, config), storm(group, effective, census.taken));
            let all = [
                (READY, Some(ready)),
                (DAEMON_SET_READY, Some(agents)),
                (SHARED_STORAGE_READY, storage),
                (POWER_FENCING_READY, power),
                (SELECTOR_OVERLAP, Some(overlap)),
                (STORM, Some(storm)),
            ];
            status
                .conditions
                .retain(|old| !all.iter().any(|(kind, new)| *kind == old.type_ && new.is_none()));
            all.into_iter().filter_map(|(kind, verdict)| Some((kind, verdict?))).collect()
        }
        (invalid, _) => {
            let problem = invalid.as_ref().err().map_or("", String::as_str);
            vec![(
                READY,
                ConditionUpdate::new(false, "Invalid", format!("{problem}; until then nothing changes")),
            )]
        }
    };
    status.observed_generation = config.metadata.generation;
    for (kind, verdict) in verdicts {
        conditions::set(
            &mut status.conditions,
            kind,
            verdict,
            config.metadata.generation,
            jiff::Timestamp::now(),
        );
    }
    status
}

fn count(status: &mut SBDConfigStatus, cluster: &Cluster, group: &Group) {
    let gaps = group.members.iter().filter_map(|(node, member)| Some((node, member.gap.as_ref()?)));
    status.total_nodes = group.members.len();
    status.ready_nodes = status.total_nodes - gaps.clone().count();
    status.armed_nodes = group.members.values().filter(|member| member.is_armed).count();
    status.protected = Some(format!("{}/{}", status.ready_nodes, status.total_nodes));
    let listed = gaps.take(MAX_LISTED).map(|(node, gap)| Unprotected {
        node: node.clone(),
        reason: gap.reason.clone(),
        message: gap.message.clone(),
    });
    status.unprotected = listed.collect();
    let is_observer = |node: &&String| {
        cluster.lease(node).and_then(|it| it.assignment.as_ref()).is_some_and(|it| it.observer)
    };
    status.observers = group.members.keys().filter(is_observer).cloned().collect();
}

fn ready(
    status: &SBDConfigStatus,
    plan: &Plan,
    storage: Option<&ConditionUpdate>,
    power: Option<&ConditionUpdate>,
    overlap: &ConditionUpdate,
) -> ConditionUpdate {
    let lacks_volume = !matches!(plan, Plan::Use(claim) if claim::unbound(claim).is_none());
    if overlap.holds == Some(true) {
        ConditionUpdate { holds: Some(false), ..overlap.clone() }
    } else if status.total_nodes == 0 {
        ConditionUpdate::new(
            false,
            "NoNodes",
            "no node is selected: fix nodeSelector, or set it to {} for every Linux node",
        )
    } else if let Some(storage) =
        storage.filter(|it| lacks_volume || it.holds == Some(false) && status.ready_nodes == 0)
    {
        storage.clone()
    } else if status.total_nodes == 1 {
        ConditionUpdate::new(
            false,
            "OneNode",
            "only one node is selected, and it takes another to prove it dead",
        )
    } else if let Some(first) = status.unprotected.first() {
        let more = match status.total_nodes - status.ready_nodes - 1 {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        ConditionUpdate::new(false, &first.reason, format!("{}{more}: {}", first.node, first.message))
    } else if let Some(power) = power.filter(|it| it.holds != Some(true)) {
        power.clone()
    } else if let Some(storage) = storage.filter(|storage| storage.reason == Gap::NOT_SHARED) {
        ConditionUpdate::new(
            true,
            "Protected",
            format!("another observer still protects each node, but {}", storage.message),
        )
    } else {
        ConditionUpdate::new(true, "Protected", "every node is protected")
    }
}

fn power(group: &Group) -> ConditionUpdate {
    let gaps = group.members.iter().filter_map(|(node, member)| Some((node, member.power_gap.as_ref()?)));
    match gaps
        .filter(|(_, gap)| gap.reason != Gap::OPTED_OUT)
        .min_by_key(|(_, gap)| gap.reason == Gap::UNCHECKED)
    {
        Some((node, gap)) => ConditionUpdate::new(false, &gap.reason, format!("{node}: {}", gap.message)),
        None => ConditionUpdate::new(true, "Wired", "each node's power can be cut, unless it has opted out"),
    }
}

fn storage(cluster: &Cluster, group: &Group, plan: &Plan, now: Time) -> Option<ConditionUpdate> {
    Some(match plan {
        Plan::Without => return None,
        Plan::Wait(verdict) => verdict.clone(),
        Plan::Create(claim) => {
            ConditionUpdate::new(false, "ClaimNotBound", format!("creating the claim {}", claim.name_any()))
        }
        Plan::Use(claim) => claim::unbound(claim).unwrap_or_else(|| device(cluster, group, now)),
    })
}

fn device(cluster: &Cluster, group: &Group, now: Time) -> ConditionUpdate {
    let first = |state| {
        group.members.iter().find_map(|(name, it)| Some((name, it.device.filter(|it| it.0 == state)?.1)))
    };
    let problem = |node: &str| {
        let problem = cluster.lease(node).and_then(|it| it.report.as_ref()?.device_problem.as_deref());
        format!("on {node}, {}", problem.unwrap_or("the device fails"))
    };
    match [DeviceState::Ok, DeviceState::Blank, DeviceState::Refused, DeviceState::Failing].map(first) {
        [_, _, Some((node, _)), _] => ConditionUpdate::new(false, "DeviceRefused", problem(node)),
        [Some((user, ok)), Some((node, blank)), ..] if now >= ok.max(blank) + FORMAT_SEEN_BY => {
            let message =
                format!("{node} does not see the device that {user} uses, so the volume is not shared");
            ConditionUpdate::new(false, Gap::NOT_SHARED, message)
        }
        [.., Some((node, _))] => ConditionUpdate::new(false, "DeviceFailing", problem(node)),
        [_, Some(_), ..] => {
            ConditionUpdate::new(false, "Formatting", "the device is blank, and is being formatted")
        }
        [None, ..] => ConditionUpdate::new(None, "NoAgent", "no agent has opened the device yet"),
        [Some(_), ..] => mismatch(cluster, group).unwrap_or(ConditionUpdate::new(
            true,
            "Shared",
            "the agents reach the device",
        )),
    }
}

/// Any observer's finding counts here, though one good observer is enough to protect a node.
fn mismatch(cluster: &Cluster, group: &Group) -> Option<ConditionUpdate> {
    group.working_observers.iter().find_map(|observer| {
        let findings =
            cluster.lease(observer)?.report.as_ref()?.findings.as_ref().filter(|it| !it.is_empty())?;
        group.members.keys().find_map(|node| {
            match findings.get(&cluster.lease(node)?.promise.as_ref()?.promise.seat.slot)? {
                Finding::Unprovable(missing) if *missing != NoProofReason::Unarmed => {
                    Some(ConditionUpdate::new(
                        false,
                        Gap::NOT_SHARED,
                        format!("{observer} does not see the writes of {node}: {missing}"),
                    ))
                }
                _ => None,
            }
        })
    })
}

fn agents(cluster: &Cluster, config: &SBDConfig) -> ConditionUpdate {
    let Some(daemon_set) = cluster.daemon_sets.get(&daemon_set::name(config)) else {
        return ConditionUpdate::new(false, "NotCreated", "the agents start once there is storage");
    };
    let status = daemon_set.status.clone().unwrap_or_default();
    let (ready, updated, wanted) =
        (status.number_ready, status.updated_number_scheduled.unwrap_or(0), status.desired_number_scheduled);
    let is_ready = daemon_set::is_rolled_out(daemon_set) && wanted > 0;
    let message = format!("of {wanted} agents, {ready} are ready and {updated} are up to date");
    ConditionUpdate::new(is_ready, if is_ready { "RolledOut" } else { "RollingOut" }, message)
}

fn overlap(cluster: &Cluster, config: &SBDConfig) -> ConditionUpdate {
    let selected = cluster.nodes.values().filter(|node| config.spec.selects(&node.labels));
    let mut lost = selected.filter_map(|node| {
        Some((&node.name, cluster.config_of(node).filter(|it| Some(*it) != config.metadata.name.as_deref())?))
    });
    match lost.next() {
        None => ConditionUpdate::new(false, "NoOverlap", "no older SBDConfig selects these nodes"),
        Some((node, other)) => {
            let message = format!(
                "{} of the selected nodes, such as {node}, belong to the older SBDConfig {other}: change one nodeSelector",
                lost.count() + 1
            );
            ConditionUpdate::new(true, "SelectorOverlap", message)
        }
    }
}

fn storm(group: &Group, effective: &EffectiveConfig, now: Time) -> ConditionUpdate {
    match group.storm {
        Storm::Active => ConditionUpdate::new(
            true,
            "Storm",
            "more nodes are unhealthy than brakes.maxUnhealthy allows, so no live node is reset",
        ),
        storm if now < storm.holds_until(effective.brakes.cooldown) => ConditionUpdate::new(
            true,
            "CoolingDown",
            format!("no live node is reset for {} after a storm", format_duration(effective.brakes.cooldown)),
        ),
        _ => ConditionUpdate::new(false, "Calm", "no storm holds back orders"),
    }
}
