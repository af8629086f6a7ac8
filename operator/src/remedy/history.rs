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
    let ours = cluster.remediations.values().chain(cluster.notices.values()).filter(|it| {
        it.labels().contains_key(names::TRIGGER)
            && it.metadata.deletion_timestamp.is_none()
            && it.metadata.namespace.as_ref() == Some(&cluster.namespace)
    });
    let (mut surplus, mut history): (Vec<_>, Vec<_>) =
        ours.filter(|it| is_over(cluster, it)).partition(|it| is_in_the_way(cluster, it));
    history.sort_by_key(|it| std::cmp::Reverse(it.creation_timestamp()));
    surplus.extend(history.into_iter().skip(limit));
    surplus.into_iter().cloned().collect()
}

fn is_over(cluster: &Cluster, remediation: &Remediation) -> bool {
    let (record, node) = (reasons::record(remediation), cluster.nodes.get(remediation.node_name()));
    let has_node = node.zip(record.target).is_some_and(|(node, target)| node.uid == target.node);
    let is_fence_over = record.stage.is_final() || record.has_succeeded() && !has_node;
    is_fence_over && !crate::power::is_pending(remediation) || crate::notice::is_over(remediation)
}

/// A Node that was made again on the same boot may need the name of this failed remediation.
fn is_in_the_way(cluster: &Cluster, remediation: &Remediation) -> bool {
    let boot = cluster.nodes.get(remediation.node_name()).and_then(|node| node.boot);
    remediation.is_fence()
        && !reasons::record(remediation).has_succeeded()
        && boot.is_some()
        && boot == remediation.boot()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::BOOT;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use sbd_api::remediation::RemediationStatus;
    use sbd_protocol::BootId;
    use sbd_service::Key;

    fn add(cluster: &mut Cluster, boot: BootId, reason: &str, second: i64) -> String {
        let mut remediation = Remediation::automatic("a", boot, true);
        remediation.metadata.namespace = Some("ns".into());
        remediation.metadata.creation_timestamp = Some(Time(jiff::Timestamp::from_second(second).unwrap()));
        remediation.status = Some(RemediationStatus { reason: Some(reason.into()), ..Default::default() });
        let key = Key::of(&remediation);
        cluster.remediations.insert(key.clone(), remediation);
        key.name
    }

    fn names(cluster: &Cluster) -> Vec<String> {
        surplus(cluster).iter().map(ResourceExt::name_any).collect()
    }

    #[test]
    fn only_the_oldest_finished_ones_past_the_limit_go() {
        let mut cluster = Cluster::of(["a"]);
        let boot = |number: i64| BootId::from_u128((number as u128) << 96);
        add(&mut cluster, boot(99), "Fencing", 0);
        let finished: Vec<_> = (1..=51).map(|it| add(&mut cluster, boot(it), "Recovered", it)).collect();
        assert_eq!(names(&cluster), finished[..1]);
    }

    #[test]
    fn one_whose_node_was_made_again_on_the_same_boot_gives_up_its_name() {
        let mut cluster = Cluster::of(["a"]);
        let name = add(&mut cluster, BOOT, "NodeGone", 0);
        assert_eq!(names(&cluster), [name]);
    }
}
