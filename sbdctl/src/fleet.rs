//! One look at the configs, and at what each node and its agent say.

use crate::cluster::Cluster;
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::config::{SBDConfigSpec, SBDConfigStatus};
use sbd_api::lease::{NodeLease, Report};
use sbd_api::{SBDConfig, conditions, names};
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::{BootId, Promise, State};
use std::collections::BTreeMap;
use std::time::Duration;

/// A Lease older than this has missed a round, with room for clocks that differ.
const LAPSE: Duration = LEASE_INTERVAL.saturating_add(Duration::from_secs(10));

pub struct Fleet {
    pub configs: Vec<SBDConfig>,
    pub members: Vec<Member>,
}

pub struct Member {
    pub name: String,
    pub node: Node,
    pub lease: NodeLease,
    /// By this machine's clock against the node's.
    pub lease_age: Option<Duration>,
}

impl Fleet {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let configs = cluster.list(cluster.ours()).await?;
        let (nodes, leases) =
            tokio::try_join!(cluster.list::<Node>(cluster.all()), cluster.list::<Lease>(cluster.ours()))?;
        let leases: BTreeMap<_, _> = leases.iter().map(|lease| (lease.name_any(), lease)).collect();
        let member = |node: Node| {
            let lease = leases.get(&node.name_any()).copied();
            Member::new(node, lease)
        };
        Ok(Self { configs, members: nodes.into_iter().map(member).collect() })
    }

    pub fn config(&self, name: &str) -> Option<&SBDConfig> {
        self.configs.iter().find(|config| config.metadata.name.as_deref() == Some(name))
    }

    pub fn status_of(&self, member: &Member) -> Option<&SBDConfigStatus> {
        self.config(member.config()?)?.status.as_ref()
    }

    pub fn spec_of(&self, member: &Member) -> Option<&SBDConfigSpec> {
        Some(&self.config(member.config()?)?.spec)
    }

    pub fn selected(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.config().is_some())
    }

    /// Why a node is not protected, as a word and a clause. The operator's verdict comes first, but
    /// its status lists only so many nodes.
    pub fn gap(&self, member: &Member) -> Option<(String, String)> {
        let gap = |reason: &str, message: &str| Some((reason.into(), message.into()));
        let status = self.status_of(member);
        let has_watchdog = self.spec_of(member).is_none_or(SBDConfigSpec::has_watchdog);
        let listed = status.and_then(|it| it.unprotected.iter().find(|it| it.node == member.name));
        match (listed, member.report()) {
            _ if member.config().is_none() => gap("NotSelected", "no SBDConfig selects it"),
            (Some(listed), _) => gap(&listed.reason, &listed.message),
            _ if member.is_fenced() => gap("Dead", "it is dead"),
            (_, None) if has_watchdog => gap("NoAgent", "its agent is not running"),
            (_, Some(report)) if has_watchdog && !member.is_armed() => gap(&report.reason, &report.message),
            _ if status.is_none_or(|it| it.ready_nodes + it.unprotected.len() < it.total_nodes) => {
                gap("Unknown", "too many nodes are unprotected for the SBDConfig to list: fix those first")
            }
            _ => None,
        }
    }

    pub fn no_config(cluster: &Cluster) -> String {
        format!("there is no SBDConfig in {}: create one, or name the namespace with -n", cluster.namespace)
    }
}

impl Member {
    fn new(node: Node, lease: Option<&Lease>) -> Self {
        let renewed = lease.and_then(|it| it.spec.as_ref()?.renew_time.as_ref());
        Self {
            name: node.name_any(),
            lease: lease.map(NodeLease::from).unwrap_or_default(),
            lease_age: renewed.map(|it| Timestamp::now().duration_since(it.0).try_into().unwrap_or_default()),
            node,
        }
    }

    pub async fn read(cluster: &Cluster, name: &str) -> Result<Self> {
        let node = cluster.node(name).await?;
        Ok(Self::new(node, cluster.get(cluster.ours(), name).await?.as_ref()))
    }

    pub fn config(&self) -> Option<&str> {
        self.node.labels().get(names::CONFIG).map(String::as_str)
    }

    pub async fn read_config(&self, cluster: &Cluster) -> Result<Option<SBDConfig>> {
        match self.config() {
            Some(name) => cluster.get(cluster.ours(), name).await,
            None => Ok(None),
        }
    }

    pub fn boot(&self) -> Option<BootId> {
        boot_of(&self.node)
    }

    /// What an earlier boot left on the Lease does not count.
    pub fn promise(&self) -> Option<&Promise> {
        self.lease.promise.as_ref().map(|it| &it.promise).filter(|it| Some(it.boot) == self.boot())
    }

    pub fn report(&self) -> Option<&Report> {
        self.promise().and(self.lease.report.as_ref())
    }

    pub fn slot(&self) -> Option<u16> {
        Some(self.lease.assignment.as_ref()?.slot)
    }

    pub fn is_observer(&self) -> bool {
        self.lease.assignment.as_ref().is_some_and(|it| it.observer)
    }

    pub fn is_heard(&self) -> bool {
        self.lease_age.is_some_and(|age| age < LAPSE)
    }

    pub fn is_fenced(&self) -> bool {
        let fenced = self.node.annotations().get(names::FENCED_BOOT);
        fenced.is_some_and(|boot| boot.parse().ok() == self.boot())
    }

    pub fn is_armed(&self) -> bool {
        !self.is_fenced() && self.promise().is_some_and(|it| it.state != State::Unarmed)
    }
}

pub fn boot_of(node: &Node) -> Option<BootId> {
    node.status.as_ref()?.node_info.as_ref()?.boot_id.parse().ok()
}

/// Whether a config is Ready, and why.
pub fn readiness(config: &SBDConfig) -> (bool, &str) {
    let ready = config.status.as_ref().and_then(|it| conditions::find(&it.conditions, conditions::READY));
    ready.map_or((false, "the operator has not looked at it yet"), |it| (it.status == "True", &it.message))
}
