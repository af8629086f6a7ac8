//! The EtcdMembership controller. It removes the etcd members of retired machines, by the rule in
//! [`sbd_protocol::membership`]. A standby replica probes etcd too, so that its timers are correct if it
//! comes to lead.

mod client;
mod identity;
mod inventory;
mod probe;
mod problem;
mod reconciler;
mod retirement;
mod secrets;
mod status;

pub use reconciler::Context;

use crate::common::Task;
use reconciler::Reconciler;
use sbd_service::clock;
use std::collections::BTreeMap;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(2);

/// Reconciles every EtcdMembership regularly until the process exits.
pub async fn run(ctx: &Context<'_>) {
    let (mut reconcilers, removal_lock) = (BTreeMap::<_, Reconciler>::new(), tokio::sync::Mutex::new(()));
    loop {
        let (begun, memberships) = (clock::now(), ctx.cache.borrow().memberships.clone());
        reconcilers.retain(|key, _| memberships.contains_key(key));
        ctx.cache.borrow_mut().etcd.retain(|name, _| memberships.keys().any(|key| key.name == *name));
        if ctx.cache.borrow().is_synced {
            for key in memberships.keys() {
                reconcilers.entry(key.clone()).or_default();
            }
            // Both maps now have the same keys, so `zip` pairs each reconciler with its membership.
            let all = reconcilers.values_mut().zip(&memberships).map(|(reconciler, (key, membership))| {
                ctx.api.reconcile(Task::Etcd, &key.name, reconciler.reconcile(ctx, membership, &removal_lock))
            });
            futures::future::join_all(all).await;
        }
        tokio::time::sleep(clock::until(begun + INTERVAL)).await;
    }
}
