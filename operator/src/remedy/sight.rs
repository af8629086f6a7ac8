//! One node's objects, from the mirror or from the API itself, and the [`Facts`] that they come to.

use super::requests::{asked_boot, is_open, served};
use super::{pods, reasons};
use crate::Operator;
use crate::cluster::{Cluster, NodeView, Wiring, lease_duration, renewal};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::lease::NodeLease;
use sbd_api::remediation::Outcome;
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::remediation::{
    ExtraFacts, Facts, KubeletLease, LeaseFacts, Origin, Power, Progress, RemediationFacts, RemediationId,
    Stage,
};
use sbd_service::{ApiError, Key, clock};
use std::time::Duration;

/// The kinds that own the requests of Node Health Check, and of Cluster API's MachineHealthCheck.
const HEALTH_CHECK_OWNERS: [&str; 3] = ["NodeHealthCheck", "MachineHealthCheck", "Machine"];

pub struct Sight {
    pub name: String,
    pub node: Option<NodeView>,
    pub lease: Option<NodeLease>,
    /// In the order of `facts.cases`.
    pub remediations: Vec<Remediation>,
    /// Those that a release removes.
    pub pods: Option<Vec<pods::Doomed>>,
    pub facts: Facts,
    /// The `leaseDurationSeconds` of the kubelet's Lease, if that was read afresh.
    kubelet_lease_duration: Duration,
}

impl Sight {
    pub fn cached(operator: &Operator, name: &str) -> Self {
        let cluster = operator.cluster.borrow();
        Self {
            name: name.into(),
            node: cluster.nodes.get(name).cloned(),
            lease: cluster.lease(name).cloned(),
            remediations: served(&cluster, name).into_iter().cloned().collect(),
            pods: None,
            facts: cached_facts(&cluster, name, true),
            kubelet_lease_duration: Duration::ZERO,
        }
    }

    /// The order of these reads matters: see [`Facts`].
    pub async fn fresh(operator: &Operator, name: &str, wants_pods: bool) -> Result<Self, ApiError> {
        let (api, begun) = (&operator.api, clock::now());
        let keys: Vec<_> = served(&operator.cluster.borrow(), name).into_iter().map(Key::of).collect();
        let found = try_join_all(
            keys.iter().map(|key| api.get(api.namespaced::<Remediation>(&key.namespace), &key.name)),
        )
        .await?;
        let remediations: Vec<_> =
            found.into_iter().flatten().filter(|it| it.node_name() == name && is_open(it)).collect();
        let pods = if wants_pods { Some(pods::list(api, name).await?) } else { None };
        // An annotation can hold anything, and only a name may go into a URL.
        let (node, kubelet, lease) = match names::is_name(name) {
            false => (None, None, None),
            true => tokio::try_join!(
                api.get(api.all::<Node>(), name),
                api.get(api.namespaced::<Lease>(names::KUBELET_LEASES), name),
                api.get(api.namespaced::<Lease>(&operator.options.namespace), name),
            )?,
        };
        let (node, lease) = (node.map(NodeView::from), lease.as_ref().map(NodeLease::from));
        let facts = Facts {
            is_fresh: true,
            begun,
            cases: remediations.iter().map(|it| case(it, &operator.options.namespace)).collect(),
            pods: None,
            node: node.as_ref().map(|node| node.facts(&operator.cluster.borrow())),
            renewal: kubelet.as_ref().and_then(renewal),
            lease: lease.as_ref().map(lease_facts),
        };
        let kubelet_lease_duration = kubelet.as_ref().map(lease_duration).unwrap_or_default();
        let mut sight =
            Self { name: name.into(), node, lease, remediations, pods: None, facts, kubelet_lease_duration };
        let dead_node = sight.node.as_ref().filter(|_| sight.is_releasing());
        sight.pods = dead_node.zip(pods).map(|(node, pods)| pods::select(operator, node, pods));
        sight.facts.pods = sight.pods.as_deref().map(pods::progress);
        Ok(sight)
    }

    /// Whether the pods of the Node's current boot are to be deleted.
    pub fn is_releasing(&self) -> bool {
        let is_releasing =
            |record: Progress| record.stage == Stage::Releasing && record.target == self.facts.target();
        self.facts.is_fenced() || self.facts.cases.iter().any(|case| is_releasing(case.record))
    }

    /// A slow API delays a live kubelet's renewals, so the wait is longer by what a write takes.
    pub fn kubelet_wait(&self, operator: &Operator) -> Duration {
        let measured = operator.cluster.borrow().kubelet_wait(&self.name);
        measured.max(KubeletLease::wait_for(self.kubelet_lease_duration))
            + operator.leadership.write_latency()
    }

    pub fn extra_facts(&self, operator: &Operator) -> ExtraFacts {
        let mut extra = ExtraFacts::default();
        extra.kubelet_wait = self.kubelet_wait(operator);
        if let Some(node) = &self.node {
            let cluster = operator.cluster.borrow();
            let config = cluster.view_of(node);
            let symptoms = node.symptoms(config, &Wiring::of(&cluster, config, node));
            extra.symptom_conditions = symptoms.into_iter().map(|(kind, _)| kind.into()).collect();
        }
        if !self.remediations.is_empty() {
            let census = operator.recent_census();
            let member = census.group_of(&self.name).and_then(|group| group.members.get(&self.name));
            extra.is_observed = member.is_some_and(|member| member.gap.is_none());
        }
        let requests = self.remediations.iter().zip(&self.facts.cases);
        let from_health_checks = requests.filter(|(remediation, _)| is_from_health_check(remediation));
        extra.health_check_requests = from_health_checks.map(|(_, case)| case.id).collect();
        extra
    }

    pub fn remediation(&self, id: RemediationId) -> Option<&Remediation> {
        self.remediations.iter().zip(&self.facts.cases).find(|(_, case)| case.id == id).map(|(it, _)| it)
    }

    pub fn record(&self, id: RemediationId) -> Option<Progress> {
        self.remediation(id).map(reasons::record)
    }

    /// Whether a status lists pods that the release could not remove.
    pub fn has_stragglers(&self) -> bool {
        let statuses = self.remediations.iter().filter_map(|it| it.status.as_ref());
        let mut remaining =
            statuses.filter(|it| reasons::stage(it) == Stage::Released).flat_map(|it| &it.remaining);
        self.facts.is_fenced() && remaining.any(|entry| entry.starts_with("pod "))
    }
}

/// `is_target` may be false only if no remediation names the node. It saves a search.
pub fn cached_facts(cluster: &Cluster, name: &str, is_target: bool) -> Facts {
    Facts {
        is_fresh: false,
        begun: clock::now(),
        cases: if is_target {
            served(cluster, name)
                .into_iter()
                .map(|remediation| case(remediation, &cluster.namespace))
                .collect()
        } else {
            Vec::new()
        },
        pods: None,
        node: cluster.nodes.get(name).map(|node| node.facts(cluster)),
        renewal: cluster.renewals.get(name).copied(),
        lease: cluster.lease(name).map(lease_facts),
    }
}

pub fn is_from_health_check(remediation: &Remediation) -> bool {
    remediation.owner_references().iter().any(|owner| HEALTH_CHECK_OWNERS.contains(&&*owner.kind))
}

fn lease_facts(lease: &NodeLease) -> LeaseFacts {
    LeaseFacts {
        promise: lease.promise.as_ref().map(|it| it.promise.clone()),
        order: lease.order,
        strikes: lease.strikes,
    }
}

pub fn case(remediation: &Remediation, our_namespace: &str) -> RemediationFacts {
    let spec = &remediation.spec;
    // Only one that we could withdraw is ours.
    let is_ours = remediation.labels().get(names::TRIGGER).is_some_and(|it| it == names::TRIGGER_UNHEALTHY)
        && remediation.metadata.namespace.as_deref() == Some(our_namespace);
    RemediationFacts {
        id: remediation.uid().and_then(|uid| uid.parse().ok()).unwrap_or_default(),
        origin: match () {
            () if spec.passive => Origin::Passive,
            () if is_ours => Origin::Unhealthy,
            () => Origin::Request,
        },
        asked: asked_boot(remediation),
        timeout: Duration::from_secs(spec.timeout_seconds.unsigned_abs().into()),
        is_called_off: remediation.annotations().contains_key(names::NHC_TIMED_OUT),
        proof: remediation.status.as_ref().and_then(|it| it.evidence.as_ref()?.proof()),
        confirmation: spec.confirm_powered_off.as_ref().and_then(|boot| boot.parse().ok()),
        power: match remediation.status.as_ref().and_then(|it| it.power.as_ref()?.outcome) {
            Some(Outcome::Succeeded) => Power::Off,
            Some(Outcome::Failed) => Power::Failed,
            None => Power::Unknown,
        },
        record: reasons::record(remediation),
    }
}
