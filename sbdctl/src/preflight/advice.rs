//! Advises the settings for peers that suit an SBDConfig's storage.

use super::trial::TRIAL;
use crate::cluster::Cluster;
use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use sbd_api::SBDConfig;
use sbd_api::config::SBDConfigSpec;

/// Rook puts its namespace before the names of Ceph's CSI drivers. Without a prefix, they are not Rook's.
const ROOK_SUFFIXES: [&str; 3] = [".cephfs.csi.ceph.com", ".rbd.csi.ceph.com", ".nfs.csi.ceph.com"];
const LONGHORN: &str = "driver.longhorn.io";

pub async fn collect(cluster: &Cluster, configs: impl Iterator<Item = &SBDConfig>) -> Result<Vec<String>> {
    let mut advice = Vec::new();
    for config in configs {
        let (name, spec) = (config.name_any(), &config.spec);
        let place = if name == TRIAL { "your SBDConfig".into() } else { format!("the SBDConfig {name}") };
        if spec.diskless && !spec.peer_witness {
            advice.push(format!(
                "set peerWitness: true in {place}. It is diskless, so without peers an API outage that lasts sbdTimeoutSeconds resets every node"
            ));
        }
        if !spec.hyperconverged
            && let Some(class) = storage_class(cluster, spec).await?
            && let Some(product) = hyperconverged_product(&class.provisioner)
        {
            let is_set = spec.peer_witness && name != TRIAL;
            advice.push(format!(
                "the storage class {} is {product}'s. If these nodes serve it, set {}hyperconverged: true in {place}. A node's death can stall the storage, and its proof would wait for that",
                class.name_any(),
                if is_set { "" } else { "peerWitness: true and " }
            ));
        }
    }
    Ok(advice)
}

/// The class that the config names, or that of the claim that it names.
async fn storage_class(cluster: &Cluster, spec: &SBDConfigSpec) -> Result<Option<StorageClass>> {
    let name = match &spec.shared_storage_pvc {
        Some(claim) => {
            let claim = cluster.get(cluster.our_api::<PersistentVolumeClaim>(), claim).await?;
            claim.and_then(|claim| claim.spec?.storage_class_name)
        }
        None => spec.shared_storage_class.clone(),
    };
    match name.filter(|name| !name.is_empty()) {
        Some(name) => cluster.get(cluster.global_api(), &name).await,
        None => Ok(None),
    }
}

/// The name of the storage product, if it usually runs on the cluster's own nodes.
fn hyperconverged_product(provisioner: &str) -> Option<&'static str> {
    if provisioner == LONGHORN {
        return Some("Longhorn");
    }
    ROOK_SUFFIXES.iter().any(|suffix| provisioner.ends_with(suffix)).then_some("Rook")
}
