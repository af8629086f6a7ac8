//! `sbdctl etcd`: shows each etcd member, and why it has not been removed.

use crate::cluster::Cluster;
use crate::output::{self, Cell, Output};
use anyhow::{Result, ensure};
use kube::ResourceExt;
use sbd_api::conditions::{self, READY};
use sbd_api::etcd::{EtcdMembership, MemberStatus};
use serde_json::json;

pub async fn run(cluster: &Cluster, output: &Output) -> Result<bool> {
    let (found, namespace) = (cluster.list::<EtcdMembership>(cluster.our_api()).await?, &cluster.namespace);
    ensure!(
        !found.is_empty(),
        "there is no EtcdMembership in {namespace}: create one, or name the namespace with -n"
    );
    let (mut rows, mut summary, mut memberships, mut are_all_ready) = (vec![], vec![], vec![], true);
    for membership in found {
        let (name, status) = (membership.name_any(), membership.status.unwrap_or_default());
        rows.extend(status.members.iter().map(row));
        let ready = conditions::find(&status.conditions, READY);
        let message = ready.map_or("the operator has not checked it yet", |ready| &ready.message);
        summary.push(format!("EtcdMembership {name}: {message}"));
        for removal in &status.removed {
            summary.push(format!("Removed {} ({}) at {:.0}", removal.name, removal.id, removal.at.0));
        }
        are_all_ready &= conditions::is_true(&status.conditions, READY);
        memberships.push(json!({ "name": name, "status": status }));
    }
    let table = output.table(["MEMBER", "ID", "NODE", "HEALTHY", "KEPT", "DETAIL"], rows.into_iter());
    output.print(&json!({ "memberships": memberships }), &(table + "\n" + &output::join_lines(summary)))?;
    Ok(are_all_ready)
}

fn row(member: &MemberStatus) -> [Cell; 6] {
    [
        Cell::or_dash(Some(&member.name).filter(|name| !name.is_empty())),
        Cell::of(&member.id),
        Cell::or_dash(member.node.as_ref()),
        Cell::coloured(member.healthy, if member.healthy { "yes" } else { "no" }),
        Cell::coloured(!member.stale, &member.reason),
        Cell::of(&member.message),
    ]
}
