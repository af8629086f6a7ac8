//! Decides which PersistentVolumeClaim holds a config's SBD device. The claim's UID is the device's
//! UUID, so a new claim is a new device, and two replicas cannot disagree about it.

use super::daemon_set;
use crate::cluster::{Cluster, claim_name, is_deleting};
use crate::reasons::Reason;
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::{Resource, ResourceExt};
use sbd_api::conditions::ConditionUpdate;
use sbd_api::config::{EffectiveConfig, Storage};
use sbd_api::{SBDConfig, names};

/// With all its slots, the device takes 8 MiB with 512-byte sectors, and 63 MiB with 4096-byte ones.
const SIZE: &str = "64Mi";

/// What to do about a config's claim.
pub enum Plan {
    Create(Claim),
    Use(Claim),
    /// The storage is not available, and this condition says why.
    Wait(ConditionUpdate),
    /// The config uses no SBD device.
    NoStorage,
}

/// A config names either an existing claim, or a storage class in which the operator creates one.
pub fn plan(cluster: &Cluster, config: &SBDConfig, effective: &EffectiveConfig) -> Plan {
    let (name, class) = match &effective.storage {
        None => return Plan::NoStorage,
        Some(Storage::Claim(name)) => (name.clone(), None),
        Some(Storage::Class(class)) => (name_for(cluster, config, class), Some(class)),
    };
    let has_owner = |claim: &Claim| claim.owner_references().iter().any(|owner| owner.kind == "SBDConfig");
    match (cluster.claims.get(&name), class) {
        (Some(claim), Some(_)) if has_owner(claim) && !is_owned_by(config, claim) => {
            wait(Reason::ClaimTerminating, format!("an earlier SBDConfig's claim {name} is not deleted yet"))
        }
        (Some(claim), _) => plan_for_existing(cluster, config, claim),
        (None, Some(class)) if cluster.classes.contains_key(class) => {
            Plan::Create(render(config, name, class))
        }
        (None, Some(class)) => {
            let problem = format!("the storage class {class} does not exist");
            wait(Reason::StorageClassMissing, problem + ": create it, or fix sharedStorageClass")
        }
        (None, None) => {
            let problem = format!("the claim {name} does not exist in {}", cluster.namespace);
            wait(Reason::ClaimMissing, problem + ": create it, or fix sharedStoragePVC")
        }
    }
}

/// The condition to show if the claim is not bound.
pub fn not_bound(claim: &Claim) -> Option<ConditionUpdate> {
    let is_bound = claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
    let advice = "describe it, and check that its storage class offers ReadWriteMany";
    let message = format!("the claim {} is not bound: {advice}", claim.name_any());
    (!is_bound).then(|| Reason::ClaimNotBound.condition(false, message))
}

/// The name of a claim that the operator created for an earlier storage class, once no agent uses it.
pub fn unused(cluster: &Cluster, config: &SBDConfig, current: Option<&Claim>) -> Option<String> {
    let agents = cluster.daemon_sets.get(&daemon_set::name(config))?;
    let has_moved = claim_name(agents) == current.and_then(|claim| claim.metadata.name.as_ref())
        && daemon_set::is_rolled_out(agents);
    let mut ours = cluster.claims.values().filter(|&claim| is_owned_by(config, claim) && !is_deleting(claim));
    ours.find(|claim| has_moved && claim.uid() != current.and_then(Claim::uid)).map(Claim::name_any)
}

fn wait(reason: Reason, message: String) -> Plan {
    Plan::Wait(reason.condition(false, message))
}

fn is_owned_by(config: &SBDConfig, claim: &Claim) -> bool {
    claim.owner_references().iter().any(|owner| Some(&owner.uid) == config.metadata.uid.as_ref())
}

/// The name of the claim that the operator creates. A claim's class and volume mode cannot change, so a
/// change of either needs a second claim, with a longer name.
fn name_for(cluster: &Cluster, config: &SBDConfig, class: &str) -> String {
    let mode = config.spec.shared_storage_volume_mode.as_str();
    let plain = format!("{}-sbd-device", config.name_any());
    let long = sbd_protocol::device::short_name(&format!("{plain}-{class}-{}", mode.to_lowercase()));
    let is_taken = cluster.claims.get(&plain).and_then(|claim| claim.spec.as_ref()).is_some_and(|spec| {
        spec.storage_class_name.as_deref() != Some(class) || spec.volume_mode.as_deref() != Some(mode)
    });
    if is_taken || cluster.claims.contains_key(&long) { long } else { plain }
}

/// Decides whether the agents can use a claim that exists.
fn plan_for_existing(cluster: &Cluster, config: &SBDConfig, claim: &Claim) -> Plan {
    let (name, spec) = (claim.name_any(), claim.spec.clone().unwrap_or_default());
    let mode = config.spec.shared_storage_volume_mode.as_str();
    if is_deleting(claim) {
        let advice = "delete the agents' pods so that it can go, or name other storage";
        wait(Reason::ClaimTerminating, format!("the claim {name} is being deleted: {advice}"))
    } else if !spec.access_modes.iter().flatten().any(|access| access == "ReadWriteMany") {
        wait(Reason::ClaimUnfit, format!("the claim {name} is not ReadWriteMany: name one that is"))
    } else if spec.volume_mode.as_deref() != Some(mode) {
        wait(
            Reason::ClaimUnfit,
            format!("the claim {name} is not a {mode} volume: fix sharedStorageVolumeMode"),
        )
    } else {
        let class = spec.storage_class_name.and_then(|class| cluster.classes.get(&class));
        let binding = class.and_then(|class| class.volume_binding_mode.as_deref());
        // Such a claim is bound only once a pod uses it, so the agents must not wait for that.
        let binds_on_use = binding == Some("WaitForFirstConsumer");
        not_bound(claim).filter(|_| !binds_on_use).map_or_else(|| Plan::Use(claim.clone()), Plan::Wait)
    }
}

fn render(config: &SBDConfig, name: String, class: &str) -> Claim {
    let (mut claim, size) = (Claim::default(), Quantity(SIZE.into()));
    claim.metadata.name = Some(name);
    claim.labels_mut().insert(names::CONFIG.into(), config.name_any());
    claim.owner_references_mut().extend(config.controller_owner_ref(&()));
    let spec = claim.spec.get_or_insert_default();
    spec.access_modes = Some(vec!["ReadWriteMany".into()]);
    spec.resources.get_or_insert_default().requests = Some([("storage".into(), size)].into());
    spec.storage_class_name = Some(class.into());
    spec.volume_mode = Some(config.spec.shared_storage_volume_mode.as_str().into());
    claim
}
