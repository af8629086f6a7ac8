//! The assignment controller. An assignment is the record on a node's Lease that tells its agent which
//! config it belongs to, which slot of the SBD device it writes, and whether it has a role: observer, or
//! formatter of a blank device. This controller also shows each node's state in the labels and conditions
//! of its Node.

mod node_metadata;
mod plan;
mod roles;
mod write;

pub use plan::OBSERVER_ROLE;

use crate::cluster::{Cache, FleetHealth};
use crate::common::{ApiClient, Leadership, Task};
use futures::StreamExt;

const CONCURRENCY: usize = 16;

pub struct Context<'a> {
    pub api: &'a ApiClient,
    pub cache: &'a Cache,
    pub leadership: &'a Leadership,
}

/// Plans the writes for all nodes, and makes them for as long as this replica leads.
pub async fn reconcile(ctx: &Context<'_>, health: &FleetHealth) {
    let writes = plan::plan(&ctx.cache.borrow(), health);
    let apply = async |(name, write): (String, write::Write)| {
        if ctx.leadership.is_leader() {
            ctx.api.reconcile(Task::Assignment, &name, write.apply(ctx.api, ctx.cache, &name)).await;
        }
    };
    futures::stream::iter(writes).for_each_concurrent(CONCURRENCY, apply).await;
}
