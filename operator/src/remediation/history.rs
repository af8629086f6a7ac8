//! Deletes old automatic remediations. Finished ones are kept, up to `historyLimit`.

use super::steps::delete_remediation;
use crate::cluster::{Cache, Cluster, is_deleting, is_finished_degrade, progress};
use crate::common::{ApiClient, Task};
use kube::ResourceExt;
use sbd_api::{StorageBasedRemediation as Remediation, names};

/// The most deletions in one pass. Thousands of nodes may recover together, and the pass has more urgent work.
const MAX_PER_PASS: usize = 32;

pub async fn prune_history(api: &ApiClient, cache: &Cache) {
    let surplus = surplus(&cache.borrow());
    for remediation in surplus {
        api.reconcile(Task::History, &remediation.name_any(), delete_remediation(api, &remediation)).await;
    }
}

/// The finished remediations to delete: the oldest ones past the limit, and any whose name is needed again.
fn surplus(cluster: &Cluster) -> Vec<Remediation> {
    let limits = cluster.valid_configs().filter_map(|view| Some(view.effective.as_ref().ok()?.history_limit));
    let Some(limit) = limits.max() else { return Vec::new() };
    let all = cluster.remediations.values().chain(cluster.degrade_requests.values());
    let (mut surplus, mut history): (Vec<_>, Vec<_>) = all
        .filter(|&request| request.labels().contains_key(names::TRIGGER) && !is_deleting(request))
        .filter(|&request| cluster.is_in_our_namespace(request) && is_finished(cluster, request))
        .partition(|request| is_name_needed_again(cluster, request));
    history.sort_by_key(|request| std::cmp::Reverse(request.creation_timestamp()));
    surplus.extend(history.into_iter().skip(limit));
    surplus.into_iter().take(MAX_PER_PASS).cloned().collect()
}

/// Whether nothing more will happen to the remediation. One that has succeeded cannot go on to `Recovered`
/// if its Node is gone, so it counts too.
fn is_finished(cluster: &Cluster, remediation: &Remediation) -> bool {
    let (progress, node) = (progress(remediation), cluster.nodes.get(remediation.node_name()));
    let has_node = node.zip(progress.target).is_some_and(|(node, target)| node.uid == target.node);
    let is_fencing_over = progress.stage.is_final() || progress.has_succeeded() && !has_node;
    is_fencing_over && !crate::power::is_pending(remediation) || is_finished_degrade(remediation)
}

/// Whether this failed remediation is about the node's current boot. An automatic remediation is named
/// after its node and boot, so a Node that was created again on that boot needs the same name.
fn is_name_needed_again(cluster: &Cluster, remediation: &Remediation) -> bool {
    let boot = cluster.nodes.get(remediation.node_name()).and_then(|node| node.boot);
    let is_of_this_boot = boot.is_some() && boot == remediation.boot();
    remediation.is_fence() && !progress(remediation).has_succeeded() && is_of_this_boot
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::BOOT;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use sbd_api::remediation::RemediationStatus;
    use sbd_protocol::BootId;
    use sbd_service::ObjectKey;

    fn add(cluster: &mut Cluster, boot: BootId, reason: &str, second: i64) -> String {
        let mut remediation = Remediation::automatic("a", boot, true);
        remediation.metadata.namespace = Some("ns".into());
        remediation.metadata.creation_timestamp = Some(Time(jiff::Timestamp::from_second(second).unwrap()));
        remediation.status = Some(RemediationStatus { reason: Some(reason.into()), ..Default::default() });
        let key = ObjectKey::of(&remediation);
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
        let finished: Vec<_> =
            (1..=51).map(|second| add(&mut cluster, boot(second), "Recovered", second)).collect();
        assert_eq!(names(&cluster), finished[..1]);
    }

    #[test]
    fn one_pass_deletes_only_a_few_and_first_one_whose_name_is_needed() {
        let mut cluster = Cluster::of(["a"]);
        for second in 1..1000 {
            add(&mut cluster, BootId::from_u128((second as u128) << 96), "Recovered", second);
        }
        let needed = add(&mut cluster, BOOT, "NodeGone", 0);
        assert_eq!((names(&cluster).len(), &names(&cluster)[0]), (MAX_PER_PASS, &needed));
    }

    #[test]
    fn one_whose_node_was_made_again_on_the_same_boot_gives_up_its_name() {
        let mut cluster = Cluster::of(["a"]);
        let name = add(&mut cluster, BOOT, "NodeGone", 0);
        assert_eq!(names(&cluster), [name]);
    }
}
