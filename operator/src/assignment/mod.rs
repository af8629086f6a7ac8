//! The assignment controller. An assignment is the record on a node's Lease that tells its agent which
//! config it belongs to, which slot of the SBD device it writes, and whether it has a role: observer, or
//! formatter of a blank device. This controller also shows each node's state in the labels and conditions
//! of its Node.

mod node_metadata;
mod plan;
mod roles;
mod write;

pub use plan::OBSERVER_ROLE;

use crate::cluster::{Cache, Cluster, FleetHealth};
use crate::common::{ApiClient, Leadership, Task};
use futures::StreamExt;
use write::Write;

const CONCURRENCY: usize = 16;

/// The most writes that one pass makes, apart from those that change a role. A new config with thousands of nodes
/// needs minutes of them, and must not keep the next pass from choosing observers or writing a status.
const MAX_ROUTINE_WRITES: usize = 512;

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
}

/// What the controller remembers between passes.
#[derive(Default)]
pub struct Controller {
    /// Where the next pass begins among too many writes, so that those which keep failing cannot block the rest.
    offset: usize,
}

impl Controller {
    /// Plans the writes for all nodes, and makes them for as long as this replica leads.
    pub async fn reconcile(&mut self, ctx: &Context<'_>, health: &FleetHealth) {
        let writes = {
            let cluster = ctx.cache.borrow();
            self.select(&cluster, plan::plan(&cluster, health))
        };
        let apply = async |(name, write): (String, Write)| {
            if ctx.leadership.is_leader() {
                ctx.api.reconcile(Task::Assignment, &name, write.apply(ctx.api, ctx.cache, &name)).await;
            }
        };
        futures::stream::iter(writes).for_each_concurrent(CONCURRENCY, apply).await;
    }

    /// Returns the writes for this pass. The next pass plans the others again.
    fn select(&mut self, cluster: &Cluster, writes: Vec<(String, Write)>) -> Vec<(String, Write)> {
        let (mut selected, mut routine): (Vec<_>, Vec<_>) =
            writes.into_iter().partition(|(name, write)| match write {
                Write::AuthorizeObservers(_) => true,
                Write::UpdateLease(new, _) => {
                    new.observer || new.format.is_some() || cluster.is_observer(name)
                }
                Write::CreateLease(_) | Write::DeleteLease(_) | Write::PatchNode(_) => false,
                Write::StorageUnhealthy(..) | Write::RemoveStorageCondition => false,
            });
        if routine.len() > MAX_ROUTINE_WRITES {
            let start = self.offset % routine.len();
            routine.rotate_left(start);
            routine.truncate(MAX_ROUTINE_WRITES);
            self.offset = start + MAX_ROUTINE_WRITES;
        }
        selected.extend(routine);
        selected
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_api::lease::Assignment;
    use std::collections::BTreeSet;

    #[test]
    fn a_new_observer_is_written_in_every_pass_and_writes_that_keep_failing_block_no_others() {
        let observer =
            || Write::UpdateLease(Assignment { observer: true, ..Assignment::default() }, "1".into());
        let (mut controller, mut tried) = (Controller::default(), BTreeSet::new());
        for _ in 0..10 {
            let creations =
                (0..5000).map(|node| (node.to_string(), Write::CreateLease(Assignment::default())));
            let selected =
                controller.select(&Cluster::new("ns"), creations.chain([("a".into(), observer())]).collect());
            assert_eq!((selected.len(), &selected[0].1), (MAX_ROUTINE_WRITES + 1, &observer()));
            tried.extend(selected.into_iter().map(|(name, _)| name));
        }
        assert_eq!(tried.len(), 5001);
    }
}
