//! Checks each node of the existing SBDConfigs, and finds the first thing to fix on it.
//!
//! A config's conditions describe only the first node that has a problem, so they are never given as another
//! node's cause.

use super::evidence;
use crate::agent_objects::AgentObjects;
use crate::cluster::{Cluster, poll};
use crate::drill::{self, Answer};
use crate::fleet::{self, Fleet, Member};
use crate::output;
use crate::peer_port::PeerPort;
use anyhow::{Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use sbd_api::lease::{DeviceState, Report};
use sbd_api::protection::{Cause, UnprotectedReason};
use sbd_api::{AgentReason, conditions, format_duration};
use serde::Serialize;
use std::time::Duration;

pub struct Results {
    pub nodes: Vec<NodeResult>,
    /// What the Events and the pods say about the nodes that failed.
    pub evidence: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeResult {
    pub node: String,
    pub passed: bool,
    pub watchdog: Option<String>,
    /// `Open`, `Blocked` or `Unknown`, if the node's config has peers.
    pub peer_port: Option<&'static str>,
    /// The first thing to fix, if the node failed.
    pub remedy: Option<String>,
    pub warning: Option<String>,
}

/// `timeout` limits the wait for the peers' answers.
pub async fn check_nodes(cluster: &Cluster, fleet: Fleet, timeout: Duration) -> Result<Results> {
    if let Some(config) = fleet.configs.first().filter(|_| fleet.selected().next().is_none()) {
        bail!("the SBDConfig {} has no nodes: {}", config.name_any(), fleet::readiness(config).1);
    }
    let fleet = &wait_for_peers(cluster, fleet, timeout).await?;
    let (answers, objects) = (drill::test_all(cluster, fleet).await?, &AgentObjects::read(cluster).await?);
    let result = |member| {
        let check = Check { fleet, member, objects };
        let answer = answers.iter().find(|answer| answer.node == member.name);
        let remedy = super::rbd::problem(fleet, member).or_else(|| check.first_problem(answer));
        let port = PeerPort::of(fleet, member);
        let remedy = remedy.or_else(|| port_problem(port.as_ref()?));
        NodeResult {
            node: member.name.clone(),
            passed: remedy.is_none(),
            watchdog: member.watchdog_name(),
            peer_port: port.as_ref().map(PeerPort::verdict),
            warning: check.warning(),
            remedy,
        }
    };
    let nodes: Vec<_> = fleet.selected().map(result).collect();
    let failed = fleet.selected().zip(&nodes).filter(|(_, result)| !result.passed).map(|(member, _)| member);
    let evidence = evidence::collect(cluster, fleet, objects, &failed.collect::<Vec<_>>()).await?;
    Ok(Results { nodes, evidence })
}

/// Reads the cluster again until each node's peers have answered or are known not to, or the time is up.
async fn wait_for_peers(cluster: &Cluster, mut fleet: Fleet, timeout: Duration) -> Result<Fleet> {
    let is_pending = |fleet: &Fleet| {
        fleet
            .selected()
            .any(|member| PeerPort::of(fleet, member).is_some_and(|port| port.may_pass_by_itself()))
    };
    if is_pending(&fleet) {
        output::stderr(&format!("Waiting up to {} for the peers to answer", format_duration(timeout)));
        let wait = poll(timeout, async || {
            fleet = Fleet::read(cluster).await?;
            Ok((!is_pending(&fleet)).then_some(()))
        });
        wait.await?;
    }
    Ok(fleet)
}

/// A node passes only if its port is known to be open.
fn port_problem(port: &PeerPort) -> Option<String> {
    match port {
        PeerPort::Open => None,
        PeerPort::Blocked(problem) => Some(problem.clone()),
        PeerPort::Unusable(cause) | PeerPort::NoKey(cause) | PeerPort::Pending(cause) => {
            Some(format!("it is not known whether the peers' UDP port is open: {cause}"))
        }
    }
}

/// Whether the condition SharedStorageReady is about the claim, which all nodes share, and not about one node.
pub fn is_about_claim(storage: &Condition) -> bool {
    let reasons = ["StorageClassMissing", "ClaimMissing", "ClaimNotBound", "ClaimTerminating", "ClaimUnfit"];
    reasons.contains(&&*storage.reason)
}

struct Check<'a> {
    fleet: &'a Fleet,
    member: &'a Member,
    objects: &'a AgentObjects,
}

impl Check<'_> {
    /// Returns the first thing to fix on this node, or `None` if it passes.
    fn first_problem(&self, answer: Option<&Answer>) -> Option<String> {
        let (_, why) = self.fleet.protection(self.member);
        let is_agent_missing = why.as_ref().is_some_and(|why| why.is(Cause::NoAgent));
        let Some(report) = self.member.report().filter(|_| !is_agent_missing) else {
            return self.why_no_agent(why);
        };
        if let Some(problem) = self.power_problem().or_else(|| self.arming_problem(report)) {
            return Some(problem);
        }
        // The node's own message about the port is better, because it has the port's number.
        let is_blocked = matches!(PeerPort::of(self.fleet, self.member), Some(PeerPort::Blocked(_)));
        let why = why.filter(|why| !(is_blocked && why.is(Cause::PeersUnreachable)));
        // Someone chose detect-only mode or maintenance, so those are not faults.
        if let Some(why) = why
            && !matches!(
                AgentReason::parse(&why.code),
                Some(AgentReason::DetectOnly | AgentReason::Maintenance)
            )
        {
            return Some(why.message);
        }
        report.device_problem.clone().or_else(|| self.drill_problem(answer?))
    }

    fn warning(&self) -> Option<String> {
        let watchdog = self.member.report().and_then(|report| report.watchdog.as_ref()?.warning.clone());
        let listed = self.fleet.status_of(self.member).map_or(0, |status| status.power_problems.len());
        // An operator or a CRD of the first release has no list.
        let is_power_unknown = self.failed_condition(conditions::POWER_FENCING_READY).is_some()
            && (listed == 0 || listed >= sbd_api::config::MAX_LISTED_NODES)
            && self.power_problem().is_none();
        let power = is_power_unknown.then(|| {
            "Warning: its power fencing was not checked, because the SBDConfig reports only on other nodes".into()
        });
        let warnings: Vec<String> = power.into_iter().chain(watchdog).collect();
        (!warnings.is_empty()).then(|| warnings.join(". "))
    }

    fn failed_condition(&self, kind: &str) -> Option<&Condition> {
        conditions::find(&self.fleet.status_of(self.member)?.conditions, kind)
            .filter(|found| found.status == "False")
    }

    /// The operator's messages say to describe the pod or the claim. These do not, as the evidence is printed.
    fn why_no_agent(&self, why: Option<UnprotectedReason>) -> Option<String> {
        let refusal = self.objects.refusal(self.member).filter(|_| why.is_some()).cloned();
        let waits_for = self.objects.pods_on(self.member).find_map(|pod| pod.waits_for.as_ref());
        let why = why.map(|why| match waits_for {
            Some(reason) if why.is(Cause::NoAgent) => format!("its agent is not running ({reason})"),
            _ => why.message,
        });
        // A refusal comes first, because some claims are bound only once a pod uses them.
        refusal.or_else(|| self.claim_problem()).or(why)
    }

    fn claim_problem(&self) -> Option<String> {
        let storage =
            self.failed_condition(conditions::SHARED_STORAGE_READY).filter(|found| is_about_claim(found))?;
        Some(match &*storage.reason {
            "ClaimNotBound" => {
                "the claim for the SBD device is not bound: check that its storage class offers ReadWriteMany"
                    .into()
            }
            _ => storage.message.clone(),
        })
    }

    fn power_problem(&self) -> Option<String> {
        let condition = self.failed_condition(conditions::POWER_FENCING_READY)?;
        let (name, listed) = (&self.member.name, &self.fleet.status_of(self.member)?.power_problems);
        if listed.is_empty() {
            // The first release names one node, and only at the start of this message.
            return condition.message.strip_prefix(&format!("{name}: ")).map(Into::into);
        }
        listed.iter().find(|entry| entry.node == *name).map(|entry| entry.message.clone())
    }

    /// What would keep an agent in detect-only mode from arming its watchdog.
    fn arming_problem(&self, report: &Report) -> Option<String> {
        let needs_watchdog = self.fleet.config_of(self.member)?.spec.has_watchdog();
        if !needs_watchdog || !report.has_reason(AgentReason::DetectOnly) {
            return None;
        }
        // An agent of the first release has the problem only within its message.
        self.member.agent.arming_problem.clone().or(report.watchdog.is_none().then(|| report.message.clone()))
    }

    fn drill_problem(&self, answer: &Answer) -> Option<String> {
        let problem = format!("the drill failed ({})", answer.problem.as_ref()?);
        let lacks_device =
            |peer: &&Member| peer.report().is_none_or(|report| report.device != DeviceState::Ok);
        let peers = self.fleet.selected().filter(|peer| peer.config_name() == self.member.config_name());
        let broken: Vec<_> = peers.filter(lacks_device).map(|peer| peer.name.clone()).collect();
        let is_peers_fault =
            answer.from.is_none() && !broken.is_empty() && !broken.contains(&self.member.name);
        Some(if is_peers_fault {
            format!("{problem}: fix {} first", output::list_some(&broken))
        } else {
            problem
        })
    }
}
