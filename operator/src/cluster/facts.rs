//! Converts Kubernetes objects into the [`Facts`] on which [`sbd_protocol::remediation`] decides.

use super::cache::Cluster;
use super::progress::{power_status, progress};
use super::requests::asked_boot;
use kube::ResourceExt;
use sbd_api::lease::NodeLease;
use sbd_api::node::{NodeView, is_out_of_service};
use sbd_api::remediation::Outcome;
use sbd_api::{StorageBasedRemediation as Remediation, names, protection};
use sbd_protocol::State;
use sbd_protocol::remediation::{Facts, LeaseFacts, NodeFacts, Origin, Power, RemediationFacts};
use sbd_service::clock;
use std::time::Duration;

/// The facts of one node, from the cache. `remediations` are those from [`Cluster::served`].
pub fn cached_facts(cluster: &Cluster, name: &str, remediations: &[&Remediation]) -> Facts {
    Facts {
        is_fresh: false,
        begun: clock::now(),
        cases: remediations.iter().map(|remediation| remediation_facts(cluster, remediation)).collect(),
        pods: None,
        node: cluster.nodes.get(name).map(|node| node_facts(cluster, node)),
        renewal: cluster.renewals.get(name).copied(),
        lease: cluster.lease(name).map(lease_facts),
    }
}

pub fn node_facts(cluster: &Cluster, node: &NodeView) -> NodeFacts {
    let config = cluster.config_of(node);
    let (spec, power) = (config.map(|view| &view.config.spec), cluster.power_config_under(config, node));
    NodeFacts {
        uid: node.uid,
        boot: node.boot,
        is_ready: node.is_ready(),
        symptoms: unhealthy_conditions(cluster, node).into_iter().map(|(_, tolerated)| tolerated).collect(),
        is_excluded: node.is_excluded(),
        is_resting: node.is_in_maintenance()
            || spec.is_none_or(|spec| spec.maintenance || spec.is_detect_only()),
        is_cordoned: node.is_cordoned,
        is_our_cordon: node.is_our_cordon,
        fenced: node.fenced,
        is_tainted: node.is_our_taint.is_some() && node.taints.iter().any(is_out_of_service),
        has_volumes: !cluster.attachments.is_listed || cluster.attached_volumes(&node.name).next().is_some(),
        switch: power.control,
        aftermath: power.after_fencing,
    }
}

/// The type of each unhealthy condition that the node has, and how long that condition is tolerated.
/// kube-fencing's `fencing/timeout` replaces the config's rule for Ready=Unknown.
pub fn unhealthy_conditions<'a>(cluster: &'a Cluster, node: &NodeView) -> Vec<(&'a str, Duration)> {
    let rules = cluster.effective_of(node).into_iter().flat_map(|effective| &effective.symptoms);
    let is_unknown = node.has_condition("Ready", "Unknown");
    let timeout = if is_unknown { cluster.power_config(node).unknown_timeout } else { None };
    let matching = rules.filter(|rule| node.has_condition(&rule.kind, &rule.status));
    let kept = matching.filter(|rule| timeout.is_none() || rule.kind != "Ready");
    kept.map(|rule| (&*rule.kind, rule.tolerated)).chain(timeout.map(|timeout| ("Ready", timeout))).collect()
}

pub fn is_cordoned_by_others(node: &NodeView) -> bool {
    node.is_cordoned && !node.is_our_cordon
}

/// Whether it depends on the node's workloads what is done about it: it may be drained, or they may be
/// stranded on it.
pub fn depends_on_workloads(node: &NodeView, lease: Option<&NodeLease>) -> bool {
    let promise = lease.and_then(|lease| protection::current_promise(node, lease));
    let is_unarmed = promise.is_none_or(|promise| promise.state == State::Unarmed);
    let is_shutting_down = lease.is_some_and(|lease| protection::is_shutting_down(node, lease));
    !node.is_fenced() && (is_cordoned_by_others(node) || !node.is_ready() && (is_unarmed || is_shutting_down))
}

pub fn lease_facts(lease: &NodeLease) -> LeaseFacts {
    let promise = lease.promise.as_ref().map(|last| last.promise.clone());
    LeaseFacts { promise, order: lease.order, strikes: lease.strikes }
}

pub fn remediation_facts(cluster: &Cluster, remediation: &Remediation) -> RemediationFacts {
    let (spec, trigger) = (&remediation.spec, remediation.labels().get(names::TRIGGER).map(String::as_str));
    // The operator can withdraw a remediation only in its own namespace, so no other counts as its own.
    let is_ours = trigger == Some(names::TRIGGER_UNHEALTHY) && cluster.is_in_our_namespace(remediation);
    let active_origin = if is_ours { Origin::Unhealthy } else { Origin::Request };
    RemediationFacts {
        id: remediation.uid().and_then(|uid| uid.parse().ok()).unwrap_or_default(),
        origin: if spec.passive { Origin::Passive } else { active_origin },
        asked: asked_boot(remediation),
        timeout: Duration::from_secs(spec.timeout_seconds.unsigned_abs().into()),
        is_called_off: remediation.annotations().contains_key(names::NHC_TIMED_OUT),
        proof: remediation.status.as_ref().and_then(|status| status.evidence.as_ref()?.proof()),
        confirmation: spec.confirm_powered_off.as_ref().and_then(|boot| boot.parse().ok()),
        power: match power_status(remediation).and_then(|power| power.outcome) {
            Some(Outcome::Succeeded) => Power::Off,
            Some(Outcome::Failed) => Power::Failed,
            None => Power::Unknown,
        },
        record: progress(remediation),
    }
}
