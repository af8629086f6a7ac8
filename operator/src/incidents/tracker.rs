//! All that the controller knows, and the rules for when an incident begins.

use super::incident::{Incident, Situation};
use super::node_history::{BootHistory, NodeHistory};
use super::{Context, Now, workloads};
use crate::cluster::Cluster;
use jiff::Timestamp;
use sbd_api::StorageBasedRemediation as Remediation;
use sbd_api::incident::IncidentCause;
use sbd_api::lease::{BootState, Silence};
use sbd_api::node::NodeView;
use sbd_protocol::{BootId, device};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// A boot that ended longer ago than this gets no record any more. It may have had one that was deleted.
const MAX_AGE_OF_END: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Tracker {
    nodes: HashMap<String, NodeHistory>,
    /// The incidents by the names of their records, whether those are stored yet or not.
    pub(super) incidents: BTreeMap<String, Incident>,
    /// This leader has tried to read the stored records. An incident that began sooner could have one already.
    pub(super) has_tried_loading: bool,
    /// This leader has looked at every node for an incident to open. From then on it skips the quiet ones.
    has_examined_all: bool,
    /// The last attempt to read or write the records has failed.
    pub(super) is_failing: bool,
}

impl Tracker {
    /// Brings everything up to date with the cache.
    pub(super) fn observe(&mut self, ctx: &Context, now: Now) {
        let cluster = ctx.cache.borrow();
        if !cluster.is_synced {
            return;
        }
        let mut examined = self.observe_nodes(&cluster, ctx, now);
        if !ctx.leadership.is_leader() {
            (self.has_tried_loading, self.has_examined_all) = (false, false);
            return drop(cluster.vanishing.take());
        } else if !self.has_tried_loading {
            return;
        }
        let (mut vanishing, health) = (cluster.vanishing.take(), ctx.fleet.last());
        let mut remediations: BTreeMap<_, Vec<&Remediation>> = BTreeMap::new();
        for remediation in cluster.remediations.values().chain(&vanishing.remediations) {
            let key = remediation.boot().map(|boot| (remediation.node_name(), boot));
            key.into_iter().for_each(|key| remediations.entry(key).or_default().push(remediation));
        }
        examined.extend(remediations.keys().map(|(node, _)| (*node).to_owned()));
        examined.extend(vanishing.pods.keys().map(|(node, _)| node.clone()));
        if !std::mem::replace(&mut self.has_examined_all, true) {
            examined.extend(cluster.nodes.keys().cloned());
        }
        for node in examined.iter().filter_map(|name| cluster.nodes.get(name)) {
            let Some(boot) = node.boot else { continue };
            let of_this_boot = remediations.get(&(&*node.name, boot)).map_or(&[][..], Vec::as_slice);
            let has_released_pods = vanishing.pods.contains_key(&(node.name.clone(), boot));
            self.open_for_ended_boot(&cluster, node, now);
            let is_fencing = has_released_pods || Situation::is_being_fenced(&cluster, node, of_this_boot);
            self.open_for_current_boot(&cluster, node, is_fencing, now);
        }
        let newest = self.newest_by_node();
        for (name, incident) in self.incidents.iter_mut().filter(|(_, incident)| !incident.is_archived) {
            let (node, boot) = (incident.node.clone(), incident.boot);
            let situation = Situation {
                cluster: &cluster,
                health: &health,
                node: cluster.nodes.get(&node),
                history: self.nodes.get(&node),
                remediations: remediations.get(&(&*node, boot)).map_or(&[], Vec::as_slice),
                is_superseded: newest.get(&node) != Some(name),
                now,
            };
            let old = incident.status.clone();
            if !incident.is_resolved()
                && let Some(pods) = vanishing.pods.remove(&(node.clone(), boot))
            {
                workloads::add_before_release(incident, pods.values(), ctx.events);
            }
            incident.advance(&situation);
            workloads::update(incident, &situation, ctx.events);
            incident.note_change_from(&old, now);
        }
        self.incidents.retain(|_, incident| !(incident.needs_workloads && incident.is_resolved()));
    }

    /// Updates the history of each node that has changed or is not quiet, and returns their names.
    fn observe_nodes(&mut self, cluster: &Cluster, ctx: &Context, now: Now) -> BTreeSet<String> {
        let mut silences: BTreeMap<&str, Vec<Silence>> = BTreeMap::new();
        for (node, silence) in
            cluster.leases.values().flat_map(|view| &view.silences).flat_map(|all| &all.nodes)
        {
            silences.entry(node).or_default().push(*silence);
        }
        let (mut due, api_since) = (cluster.changed_nodes.take(), ctx.leadership.api_since());
        let not_quiet = self.nodes.iter().filter(|(_, history)| now.monotonic >= history.quiet_until);
        due.extend(not_quiet.map(|(name, _)| &**name).chain(silences.keys().copied()).map(Into::into));
        for name in &due {
            let Some(node) = cluster.nodes.get(name) else {
                self.nodes.remove(name);
                continue;
            };
            let silences = silences.get(&**name).map_or(&[][..], Vec::as_slice);
            self.nodes.entry(name.clone()).or_default().observe(cluster, node, silences, api_since, now);
        }
        due
    }

    /// Opens an incident for a node that is down or is being fenced.
    fn open_for_current_boot(&mut self, cluster: &Cluster, node: &NodeView, is_fencing: bool, now: Now) {
        let Some(history) = self.nodes.get(&node.name) else { return };
        if is_fencing || history.is_down {
            let is_unselected = cluster.config_name_of(node).is_none();
            let needs_workloads = !is_fencing && (is_unselected || history.may_be_planned(cluster, node));
            self.open(&node.name, history.current, None, needs_workloads, now);
        }
    }

    /// Opens an incident for a boot that has ended, unless it ended in an ordinary shutdown. The node may
    /// have been back before anyone missed it.
    fn open_for_ended_boot(&mut self, cluster: &Cluster, node: &NodeView, now: Now) {
        let Some(history) = self.nodes.get_mut(&node.name) else { return };
        let previous = history.previous.filter(|(_, ended)| now.monotonic < *ended + MAX_AGE_OF_END);
        let previous = previous.map(|(boot, _)| boot);
        let reported = cluster.leases.get(&node.name).and_then(|view| view.last_boot).filter(|last| {
            let found_at = Timestamp::from_millisecond(last.found_unix_ms).unwrap_or_default();
            matches!(last.state, BootState::Running | BootState::NoWitness | BootState::Obeying)
                && now.since(found_at) < MAX_AGE_OF_END
        });
        // An agent's report that is about an earlier boot than the previous one has been examined before.
        let is_newest =
            |id: BootId| id == history.current.id || previous.is_none_or(|previous| previous.id == id);
        let reported = reported.filter(|last| is_newest(last.boot));
        let abrupt = previous.filter(|previous| previous.would_end_abruptly).map(|previous| previous.id);
        let Some(id) = reported.map(|last| last.boot).or(abrupt) else { return };
        if history.examined_boot.replace(id) == Some(id) {
            return;
        }
        let mut boot =
            previous.into_iter().chain([history.current]).find(|boot| boot.id == id).unwrap_or_default();
        boot.id = id;
        let renewed_at = reported.and_then(|last| Timestamp::from_millisecond(last.renewed_unix_ms?).ok());
        let has_record = self
            .of_boot(&node.name, id)
            .any(|(_, incident)| incident.is_resolved() && incident.status.cause != IncidentCause::NotReset);
        if !has_record {
            self.open(&node.name, boot, renewed_at, false, now);
        }
    }

    /// Opens an incident, unless the boot has an open one. `renewed_at` stands in if the boot was never heard.
    fn open(
        &mut self,
        node: &str,
        boot: BootHistory,
        renewed_at: Option<Timestamp>,
        needs_workloads: bool,
        now: Now,
    ) {
        let open = self.of_boot(node, boot.id).find(|(_, incident)| !incident.is_resolved());
        if let Some(open) = open.map(|(name, _)| name.clone()).and_then(|name| self.incidents.get_mut(&name))
        {
            open.needs_workloads &= needs_workloads;
            return;
        }
        let last_heard = boot.last_heard().or(renewed_at);
        let mut incident = Incident::new(node, boot.id, last_heard, now);
        incident.needs_workloads = needs_workloads;
        incident.earlier_ended_at = self.last_resolved_at(node, boot.id);
        self.incidents.insert(self.next_name(node, boot.id), incident);
    }

    /// The incidents of one boot. Their names begin alike, so this need not search thousands of others.
    fn of_boot(&self, node: &str, boot: BootId) -> impl Iterator<Item = (&String, &Incident)> {
        self.named_like(first_name(node, boot))
            .filter(move |(_, incident)| incident.node == node && incident.boot == boot)
    }

    fn named_like(&self, prefix: String) -> impl Iterator<Item = (&String, &Incident)> {
        self.incidents.range(prefix.clone()..).take_while(move |(name, _)| name.starts_with(&prefix))
    }

    /// When the last incident of this boot ended.
    pub(super) fn last_resolved_at(&self, node: &str, boot: BootId) -> Option<Timestamp> {
        self.of_boot(node, boot)
            .filter_map(|(_, incident)| Some(incident.status.resolved_at.as_ref()?.0))
            .max()
    }

    /// The name depends only on what is stored, so two replicas that both think they lead choose the same one.
    pub(super) fn next_name(&self, node: &str, boot: BootId) -> String {
        let first = first_name(node, boot);
        let number = |name: &String| match name.strip_prefix(&first)? {
            "" => Some(1),
            suffix => suffix.strip_prefix('-')?.parse::<u32>().ok(),
        };
        let last = self.named_like(first.clone()).filter_map(|(name, _)| number(name)).max();
        last.map_or_else(|| first.clone(), |last| format!("{first}-{}", last.saturating_add(1)))
    }

    /// The name of each node's newest incident.
    fn newest_by_node(&self) -> BTreeMap<String, String> {
        let mut all: Vec<_> = self.incidents.iter().collect();
        // The incident of the Node's current boot is the newest, whatever the clocks say.
        let is_current = |incident: &Incident| {
            !incident.is_resolved()
                && self.nodes.get(&incident.node).is_some_and(|node| node.current.id == incident.boot)
        };
        all.sort_by_key(|(_, incident)| (is_current(incident), !incident.is_resolved(), incident.began_at()));
        all.into_iter().map(|(name, incident)| (incident.node.clone(), name.clone())).collect()
    }
}

/// The name of a boot's first incident. Later ones add a number to it.
fn first_name(node: &str, boot: BootId) -> String {
    format!("{}-{:08x}", device::short_name(node), boot.as_fields().0)
}
