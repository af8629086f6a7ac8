//! Says which machines are retired, from `spec.retired` or from an HTTP inventory, and keeps the list of
//! removals. A missing Node alone never removes a member: this second source must agree.

use super::client::Member;
use super::inventory::{self, Machines};
use super::{identity, problem::Problem, secrets};
use crate::common::ApiClient;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as Date;
use sbd_api::EtcdMembership;
use sbd_api::etcd::{EtcdMembershipStatus, Inventory, Removal};
use sbd_protocol::Time;
use sbd_service::clock;
use std::collections::BTreeMap;
use std::time::Duration;

const MAX_REMOVALS: usize = 20;

/// What is remembered about one EtcdMembership's retired machines.
#[derive(Default)]
pub struct Retirement {
    /// The inventory that was last asked, when that was, and what it answered. `None` if the spec names none.
    answer: Option<(Inventory, Time, Result<Machines, String>)>,
    /// The removals that the status does not list yet.
    removed: Vec<Removal>,
}

impl Retirement {
    /// Asks the inventory again if its last answer is older than `max_age`, or if the spec names another.
    pub async fn refresh_inventory(&mut self, api: &ApiClient, spec: Option<&Inventory>, max_age: Duration) {
        // This drops an answer that is no longer good.
        self.answer.take_if(|(asked, time, _)| Some(&*asked) != spec || clock::now() >= *time + max_age);
        let Some(inventory) = spec.filter(|_| self.answer.is_none()) else { return };
        let answer = async {
            let secret = match &inventory.secret_name {
                Some(name) => secrets::read(api, name).await.map_err(|Problem(_, message)| message)?,
                None => BTreeMap::new(),
            };
            inventory::fetch(inventory, &secret).await.map_err(|error| format!("{error:#}"))
        };
        self.answer = Some((inventory.clone(), clock::now(), answer.await));
    }

    /// Why the inventory cannot be trusted. One that leaves out a running member may also be wrong about
    /// a member that does not run.
    pub fn inventory_problem<'a>(&self, mut running: impl Iterator<Item = &'a Member>) -> Option<String> {
        let (_, _, answer) = self.answer.as_ref()?;
        let machines = match answer {
            Ok(machines) => machines,
            Err(problem) => return Some(problem.clone()),
        };
        let is_listed = |member| inventory::says_retired(machines, &identity::aliases(member)).is_some();
        let name = &running.find(|member| !is_listed(member))?.name;
        Some(format!("it does not list {name}, which is running, so it is incomplete or uses other names"))
    }

    /// Whether the member's machine is retired. The inventory decides if there is one, and otherwise
    /// `spec.retired`.
    pub fn is_retired(&self, membership: &EtcdMembership, member: &Member) -> bool {
        match &self.answer {
            Some((inventory, _, Ok(machines))) => {
                inventory::says_retired(machines, &identity::aliases(member))
                    .unwrap_or(inventory.absent_means_retired)
            }
            Some((_, _, Err(_))) => false,
            None => !self.unused_entries(membership, member).is_empty(),
        }
    }

    /// The unused entries of `spec.retired` that name this member. A replacement may take its
    /// predecessor's name or address, so each entry is used only once.
    fn unused_entries(&self, membership: &EtcdMembership, member: &Member) -> Vec<String> {
        let (id, aliases, status) = (identity::id(member), identity::aliases(member), &membership.status);
        let begun = status.iter().flat_map(|status| &status.removing).filter(|removal| removal.id != id);
        let done = status.iter().flat_map(|status| &status.removed).chain(&self.removed);
        let spent: Vec<_> = begun.chain(done).flat_map(|removal| &removal.spent).collect();
        let entries = membership.spec.retired.iter().map(|entry| normalize(entry));
        entries.filter(|entry| aliases.contains(entry) && !spent.contains(&entry)).collect()
    }

    /// The record that removing this member now would leave.
    pub fn removal_of(&self, membership: &EtcdMembership, member: &Member) -> Removal {
        Removal {
            id: identity::id(member),
            name: member.name.clone(),
            spent: self.unused_entries(membership, member),
            at: Date(jiff::Timestamp::now()),
        }
    }

    pub fn note_removal(&mut self, removal: Removal) {
        self.removed.push(removal);
    }

    /// Adds this replica's removals to `listed`, which is `status.removed`, and trims that to
    /// [`MAX_REMOVALS`]. An older removal stays listed while `spec.retired` has an entry that it used, so
    /// that the entry is not used again.
    pub fn update_removed_list(&mut self, retired: &[String], listed: &mut Vec<Removal>) {
        self.removed.retain(|removal| listed.iter().all(|known| known.id != removal.id));
        listed.extend(self.removed.iter().cloned());
        let old: Vec<_> = listed.drain(..listed.len().saturating_sub(MAX_REMOVALS)).collect();
        listed.splice(..0, old.into_iter().filter(|removal| is_still_named(removal, retired)));
    }
}

fn normalize(entry: &str) -> String {
    entry.trim().to_ascii_lowercase()
}

/// Whether `spec.retired` still has an entry that the removal used.
fn is_still_named(removal: &Removal, retired: &[String]) -> bool {
    retired.iter().any(|entry| removal.spent.contains(&normalize(entry)))
}

/// Moves each member that etcd no longer lists from `removing` to `removed`, and forgets a removal
/// that `retired` no longer asks for. `status.members` must be current.
pub fn finish_removals(status: &mut EtcdMembershipStatus, retired: &[String]) {
    // The list of members is empty while etcd cannot be read.
    if status.members.is_empty() {
        return;
    }
    for removal in std::mem::take(&mut status.removing) {
        if status.members.iter().all(|member| member.id != removal.id) {
            status.removed.retain(|listed| listed.id != removal.id || listed.spent != removal.spent);
            status.removed.push(Removal { at: Date(jiff::Timestamp::now()), ..removal });
        } else if is_still_named(&removal, retired) {
            status.removing.push(removal);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_removal_is_forgotten_only_once_its_entry_is_gone() {
        let at = Date(jiff::Timestamp::UNIX_EPOCH);
        let removal = |number: usize| Removal {
            id: number.to_string(),
            name: String::new(),
            spent: vec![format!("m{number}")],
            at: at.clone(),
        };
        let mut listed: Vec<_> = (0..MAX_REMOVALS + 2).map(removal).collect();
        Retirement::default().update_removed_list(&["M0".into()], &mut listed);
        assert_eq!((listed.len(), &*listed[0].id, &*listed[1].id), (MAX_REMOVALS + 1, "0", "2"));
    }
}
