//! `etcd`: each member, and why it is kept.

use crate::cluster::Cluster;
use crate::output::{self, Cell, Output};
use anyhow::{Result, ensure};
use kube::ResourceExt;
use sbd_api::EtcdMembership;
use sbd_api::conditions::{self, READY};
use serde_json::json;

pub async fn run(cluster: &Cluster, output: &Output) -> Result<bool> {
    let found = cluster.list::<EtcdMembership>(cluster.ours()).await?;
    ensure!(
        !found.is_empty(),
        "there is no EtcdMembership in {}: create one, or name the namespace with -n",
        cluster.namespace
    );
    let all: Vec<_> = found.into_iter().map(|it| (it.name_any(), it.status.unwrap_or_default())).collect();
    let rows = all.iter().flat_map(|(_, status)| &status.members).map(|it| {
        [
            Cell::maybe(Some(&it.name).filter(|name| !name.is_empty())),
            Cell::of(&it.id),
            Cell::maybe(it.node.as_ref()),
            Cell::verdict(it.healthy, if it.healthy { "yes" } else { "no" }),
            Cell::verdict(!it.stale, &it.reason),
            Cell::of(&it.message),
        ]
    });
    let summaries = all.iter().flat_map(|(name, status)| {
        let ready = conditions::find(&status.conditions, READY)
            .map_or("the operator has not looked at it yet", |it| &it.message);
        let removed =
            status.removed.iter().map(|it| format!("Removed {} ({}) at {:.0}", it.name, it.id, it.at.0));
        std::iter::once(format!("EtcdMembership {name}: {ready}")).chain(removed)
    });
    let memberships: Vec<_> =
        all.iter().map(|(name, status)| json!({ "name": name, "status": status })).collect();
    output.result(&json!({ "memberships": memberships }), || {
        output.table(["MEMBER", "ID", "NODE", "HEALTHY", "KEPT", "DETAIL"], rows)
            + "\n"
            + &output::lines(summaries)
    })?;
    Ok(all.iter().all(|(_, status)| conditions::is_true(&status.conditions, READY)))
}
