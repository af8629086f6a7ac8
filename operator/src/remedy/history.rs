//! The remediations that we open stay as the record of each incident, up to a limit.

use super::{act, reasons};
use crate::Operator;
use crate::cluster::Cluster;
use kube::ResourceExt;
use sbd_api::{StorageBasedRemediation as Remediation, names};

pub async fn prune(operator: &Operator) {
    let surplus = surplus(&operator.cluster.borrow());
    for remediation in surplus {
        if let Err(error) = act::delete(operator, &remediation).await {
            operator.note_failure("history", &remediation.name_any(), &error);
        }
    }
}

fn surplus(cluster: &Cluster) -> Vec<Remediation> {
    let limits = cluster.valid_configs().filter_map(|view| Some(view.effective.as_ref().ok()?.history_limit));
    let Some(limit) = limits.max() else { return Vec::new() };
    let is_history = |it: &&Remediation| {
        let record = reasons::record(it);
        let node = cluster
            .nodes
            .get(it.node_name())
            .filter(|node| record.target.is_some_and(|it| it.node == node.uid));
        it.labels().contains_key(names::TRIGGER)
            && it.metadata.namespace.as_ref() == Some(&cluster.namespace)
            && (record.stage.is_final() || record.has_succeeded() && node.is_none())
    };
    let mut history: Vec<_> = cluster.remediations.values().filter(is_history).collect();
    history.sort_by_key(|it| std::cmp::Reverse(it.creation_timestamp()));
    history.into_iter().skip(limit).cloned().collect()
}
