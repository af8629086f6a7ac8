//! One node's objects, from the mirror or from the API itself, and the [`Facts`] that they come to.

use super::{pods, reasons};
use crate::Operator;
use crate::cluster::{Cluster, NodeView, renewal};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::lease::NodeLease;
use sbd_api::remediation::Outcome;
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::remedy::{Case, CaseId, Facts, LeaseFacts, Origin, Power, Record, Stage};
use sbd_service::{ApiError, Key, clock};
use std::time::Duration;

pub struct Sight {
    pub name: String,
    pub node: Option<NodeView>,
    pub lease: Option<NodeLease>,
    /// In the order of `facts.cases`.
    pub remediations: Vec<Remediation>,
    /// Those that a release removes.
    pub pods: Option<Vec<pods::Doomed>>,
    pub facts: Facts,
}

impl Sight {
    pub fn cached(operator: &Operator, name: &str) -> Self {
        let cluster = operator.cluster.borrow();
        Self {
            name: name.into(),
            node: cluster.nodes.get(name).cloned(),
            lease: cluster.lease(name).cloned(),
            remediations: open_remediations(&cluster, name).cloned().collect(),
            pods: None,
            facts: cached_facts(&cluster, name, true),
        }
    }

    /// The order of these reads matters: see [`Facts`].
    pub async fn fresh(operator: &Operator, name: &str, wants_pods: bool) -> Result<Self, ApiError> {
        let (api, begun) = (&operator.api, clock::now());
        let keys: Vec<_> = open_remediations(&operator.cluster.borrow(), name).map(Key::of).collect();
        let found = try_join_all(
            keys.iter().map(|key| api.get(api.within::<Remediation>(&key.namespace), &key.name)),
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
                api.get(api.within::<Lease>(names::KUBELET_LEASES), name),
                api.get(api.within::<Lease>(&operator.options.namespace), name),
            )?,
        };
        let (node, lease) = (node.map(NodeView::from), lease.as_ref().map(NodeLease::from));
        let fenced = node.as_ref().and_then(|node| node.fenced);
        let pods = pods.zip(fenced).map(|(pods, boot)| pods::select(operator, name, boot, pods));
        let facts = Facts {
            is_fresh: true,
            begun,
            cases: remediations.iter().map(|it| case(it, &operator.options.namespace)).collect(),
            pods: pods.as_deref().map(pods::progress),
            node: node.as_ref().map(|node| node.facts(&operator.cluster.borrow())),
            renewal: kubelet.as_ref().and_then(renewal),
            lease: lease.as_ref().map(lease_facts),
        };
        Ok(Self { name: name.into(), node, lease, remediations, pods, facts })
    }

    pub fn remediation(&self, id: CaseId) -> Option<&Remediation> {
        self.remediations.iter().zip(&self.facts.cases).find(|(_, case)| case.id == id).map(|(it, _)| it)
    }

    pub fn record(&self, id: CaseId) -> Option<Record> {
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
            open_remediations(cluster, name).map(|it| case(it, &cluster.namespace)).collect()
        } else {
            Vec::new()
        },
        pods: None,
        node: cluster.nodes.get(name).map(|node| node.facts(cluster)),
        renewal: cluster.renewals.get(name).copied(),
        lease: cluster.lease(name).map(lease_facts),
    }
}

fn open_remediations<'a>(cluster: &'a Cluster, name: &'a str) -> impl Iterator<Item = &'a Remediation> {
    cluster.remediations_of(name).filter(|it| is_open(it))
}

/// One that only someone's finalizer keeps counts as deleted.
fn is_open(remediation: &Remediation) -> bool {
    remediation.is_fence()
        && remediation.metadata.deletion_timestamp.is_none()
        && !remediation.status.as_ref().is_some_and(|it| reasons::stage(it).is_final())
}

fn lease_facts(lease: &NodeLease) -> LeaseFacts {
    LeaseFacts {
        promise: lease.promise.as_ref().map(|it| it.promise.clone()),
        order: lease.order,
        strikes: lease.strikes,
    }
}

pub fn case(remediation: &Remediation, our_namespace: &str) -> Case {
    let spec = &remediation.spec;
    // Only one that we could withdraw is ours.
    let is_ours = remediation.labels().get(names::TRIGGER).is_some_and(|it| it == names::TRIGGER_UNHEALTHY)
        && remediation.metadata.namespace.as_deref() == Some(our_namespace);
    Case {
        id: remediation.uid().and_then(|uid| uid.parse().ok()).unwrap_or_default(),
        origin: match () {
            () if spec.passive => Origin::Passive,
            () if is_ours => Origin::Unhealthy,
            () => Origin::Request,
        },
        // A boot id that cannot be read is no boot's.
        asked: spec.boot_id.as_ref().map(|boot| boot.parse().unwrap_or_default()),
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
