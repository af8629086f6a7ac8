//! Works out the present state of each node, which `status`, `explain` and `--watch` show.

use super::witnesses::Witnesses;
use crate::agent_objects::AgentObjects;
use crate::cluster::Cluster;
use crate::fleet::{Fleet, Member};
use crate::peer_port::PeerPort;
use crate::silence::Silence;
use crate::unproven::Unproven;
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::ResourceExt;
use sbd_api::lease::DeviceState;
use sbd_api::protection::{Cause, UnprotectedReason};
use sbd_api::{AgentReason, names, shorten};
use sbd_protocol::observer::required_silence;
use sbd_protocol::remediation::KubeletLease;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

/// An agent may put any text in its report.
const MAX_VERSION_CHARS: usize = 32;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: String,
    pub config: Option<String>,
    pub armed: bool,
    pub protected: bool,
    pub reason: String,
    pub message: Option<String>,
    pub watchdog: Option<String>,
    pub device: Option<DeviceState>,
    pub device_problem: Option<String>,
    pub lease_ok: bool,
    pub lease_age_seconds: Option<u64>,
    pub slot: Option<u16>,
    pub observer: bool,
    pub degraded: bool,
    pub failover_seconds: Option<u64>,
    /// `None` if no agent runs, or if it is of the first release, which reports no version.
    pub agent_version: Option<String>,
    #[serde(skip)]
    pub has_agent: bool,
    /// For how long the node has not been heard, if it has missed a heartbeat and is not known to be dead.
    pub silent_seconds: Option<u64>,
    pub cordoned: bool,
    /// Whether the node has had as many orders as `brakes.maxOrdersPerHour` allows.
    pub capped: bool,
    pub recent_orders: u32,
    pub witnesses: Witnesses,
    /// The nodes of the peers that do not acknowledge this node's heartbeats.
    pub unanswered_peers: Vec<String>,
    pub unproven: Option<Unproven>,
    pub notes: Vec<Note>,
}

/// Something about a node that its `reason` does not say.
#[derive(Serialize)]
pub struct Note {
    pub kind: NoteKind,
    /// A clause that can follow the node's name and a colon.
    pub message: String,
}

sbd_api::string_enum! {
    #[derive(Serialize)]
    pub enum NoteKind {
        Silent = "Silent",
        OnlyPeers = "OnlyPeers",
        Unproven = "Unproven",
        NoPeers = "NoPeers",
        PeerProblem = "PeerProblem",
        NotReady = "NotReady",
        Cordoned = "Cordoned",
        Capped = "Capped",
        Degraded = "Degraded",
    }
}

impl NodeStatus {
    /// Returns the state of each of the fleet's members, in the same order.
    pub async fn read_all(cluster: &Cluster, fleet: &Fleet) -> Result<Vec<Self>> {
        // The kubelets' Leases and the agents' pods only add detail, so the status is shown without them too.
        let leases = cluster.list::<Lease>(cluster.api_in(names::KUBELET_LEASES)).await.ok();
        let kubelets: BTreeMap<_, _> =
            leases.into_iter().flatten().filter_map(|lease| Some((lease.name_any(), lease.spec?))).collect();
        let now = fleet.cluster_time();
        let status = |member: &Member| Self::of(fleet, member, kubelets.get(&member.name), now);
        let mut nodes: Vec<_> = fleet.members.iter().map(status).collect();
        // The operator names only 20 nodes, and that of the first release does not look for this cause.
        if nodes.iter().any(|node| node.is(Cause::NoAgent))
            && let Ok(objects) = AgentObjects::read(cluster).await
        {
            for (node, member) in
                nodes.iter_mut().zip(&fleet.members).filter(|(node, _)| node.is(Cause::NoAgent))
            {
                node.message = objects.refusal(member).cloned().or(node.message.take());
            }
        }
        Ok(nodes)
    }

    pub fn is(&self, cause: Cause) -> bool {
        self.reason == cause.as_str()
    }

    pub fn note(&self, kind: NoteKind) -> Option<&str> {
        self.notes.iter().find(|note| note.kind == kind).map(|note| &*note.message)
    }

    fn of(fleet: &Fleet, member: &Member, kubelet: Option<&LeaseSpec>, now: Timestamp) -> Self {
        let (is_armed, why) = fleet.protection(member);
        let is_alive = member.has_recent_heartbeat() && !member.is_fenced();
        let report = member.report().filter(|_| is_alive);
        // A node that is protected without being armed has power fencing. Its state is shown as Wired.
        // One that is shutting down says so, which explains its longer failover time.
        let is_shutting_down =
            member.report().is_some_and(|report| report.has_reason(AgentReason::ShuttingDown));
        let armed_reason = if is_shutting_down { AgentReason::ShuttingDown } else { AgentReason::Armed };
        let protected_reason = if is_armed { armed_reason.as_str() } else { "Wired" };
        let is_dead = member.is_fenced() || why.as_ref().is_some_and(|why| why.is(Cause::Dead));
        let unproven = Unproven::of(fleet, member).filter(|_| !is_dead);
        let is_heard_by_peers = unproven.as_ref().is_some_and(|unproven| unproven.heard_by_peers);
        let silence = Silence::of(fleet, member, kubelet, now).filter(|_| !is_dead && !is_heard_by_peers);
        let witnesses = if is_dead { Witnesses::default() } else { Witnesses::of(member) };
        let peer_note = match &unproven {
            Some(unproven) => Some(unproven_note(unproven)),
            None => peer_problem_note(fleet, member, &witnesses).filter(|_| !is_dead),
        };
        let peer_report = member.peer_report().filter(|_| is_alive);
        let max_orders = fleet.config_of(member).and_then(|config| config.spec.effective().ok());
        let cap =
            max_orders.map(|config| config.brakes).filter(|brakes| brakes.is_capped(member.lease.strikes));
        let has_agent = member.report().is_some_and(|report| !report.has_reason(AgentReason::Stopped));
        let version = member.agent.version.as_ref().filter(|_| has_agent);
        Self {
            name: member.name.clone(),
            config: member.config_name().map(Into::into),
            armed: is_armed,
            protected: why.is_none(),
            watchdog: member.watchdog_name(),
            device: report.map(|report| report.device).filter(|state| *state != DeviceState::Unused),
            device_problem: report.and_then(|report| report.device_problem.clone()),
            lease_ok: is_alive,
            lease_age_seconds: member.lease_age.map(|age| age.as_secs()),
            slot: member.slot(),
            observer: member.is_observer(),
            degraded: is_degraded(member),
            failover_seconds: failover_seconds(member, kubelet).filter(|_| why.is_none() && is_armed),
            agent_version: version.map(|version| shorten(version, MAX_VERSION_CHARS)),
            has_agent,
            silent_seconds: silence.map(|silence| silence.duration.as_secs()),
            cordoned: member.node.is_cordoned,
            capped: cap.is_some(),
            recent_orders: member.lease.strikes.count,
            witnesses,
            unanswered_peers: peer_report.map(|report| report.unanswered.clone()).unwrap_or_default(),
            unproven,
            notes: notes(member, why.as_ref(), silence, peer_note, cap.map(|brakes| brakes.max_orders)),
            reason: why.as_ref().map_or(protected_reason, |why| &why.code).into(),
            message: why.map(|why| why.message),
        }
    }
}

/// A failover waits both for the proof and for the kubelet's Lease to show that the kubelet has stopped. The
/// longer wait counts, rounded up to the next second. An unknown duration gives the minimum wait.
fn failover_seconds(member: &Member, kubelet: Option<&LeaseSpec>) -> Option<u64> {
    let seconds = kubelet.and_then(|lease| lease.lease_duration_seconds?.try_into().ok());
    let kubelet_wait = KubeletLease::wait_for(Duration::from_secs(seconds.unwrap_or_default()));
    Some(required_silence(member.promise()?.bound).max(kubelet_wait).as_secs() + 1)
}

fn is_degraded(member: &Member) -> bool {
    member.node.labels.contains_key(names::DEGRADED)
}

fn unproven_note(unproven: &Unproven) -> Note {
    let kind = if unproven.heard_by_peers { NoteKind::OnlyPeers } else { NoteKind::Unproven };
    Note { kind, message: unproven.message.clone() }
}

/// What is wrong between a running node and the peers, if its config has any.
fn peer_problem_note(fleet: &Fleet, member: &Member, witnesses: &Witnesses) -> Option<Note> {
    let port = PeerPort::of(fleet, member).filter(|_| member.has_live_agent())?;
    if witnesses.lease && witnesses.peers.is_empty() {
        let cause = port.problem().unwrap_or("they answer, so that should change within 20s");
        return Some(Note { kind: NoteKind::NoPeers, message: format!("it relies on no peers: {cause}") });
    }
    match port {
        PeerPort::Blocked(message) | PeerPort::Unusable(message) | PeerPort::NoKey(message) => {
            Some(Note { kind: NoteKind::PeerProblem, message })
        }
        PeerPort::Open | PeerPort::Pending(_) => None,
    }
}

/// `cap` is the limit of orders, if the node has reached it.
fn notes(
    member: &Member,
    why: Option<&UnprotectedReason>,
    silence: Option<Silence>,
    peer_note: Option<Note>,
    cap: Option<u32>,
) -> Vec<Note> {
    let (name, node, orders) = (&member.name, &member.node, member.lease.strikes.count);
    let silent = silence.map(|silence| {
        format!("{}: {}", if why.is_none() { "falling silent" } else { "silent" }, silence.describe())
    });
    let cordoned = match (node.is_our_cordon, cap) {
        (true, Some(_)) => "cordoned by the operator, for as long as it is capped",
        (true, None) if node.is_ready() && why.is_some() => {
            "cordoned by the operator, until it is armed or uncordonUnarmedAfterSeconds has passed"
        }
        (true, None) => "cordoned by the operator, until it has rebooted and is healthy",
        (false, _) if is_degraded(member) => "cordoned, because it is degraded",
        (false, _) => "cordoned by someone other than the operator",
    };
    let capped = cap.map(|cap| {
        format!(
            "capped: its count of recent resets is {orders}, and brakes.maxOrdersPerHour is {cap}. It is not reset again until an hour after the last one, or until you run `sbdctl clear {name}`"
        )
    });
    let notes = [
        (NoteKind::Silent, silent),
        (NoteKind::NotReady, (!node.is_ready()).then(|| "its Node is not Ready".into())),
        (NoteKind::Cordoned, node.is_cordoned.then(|| cordoned.into())),
        (NoteKind::Capped, capped),
        (
            NoteKind::Degraded,
            is_degraded(member).then(|| format!("degraded, until you run `sbdctl clear {name}`")),
        ),
    ];
    notes
        .into_iter()
        .filter_map(|(kind, message)| Some(Note { kind, message: message? }))
        .chain(peer_note)
        .collect()
}
