//! Which claim holds a config's device. The claim's UID is the device's UUID, so a new claim is a
//! new device, and no two replicas can disagree about it.

use super::daemon_set;
use crate::cluster::{Cluster, ConfigView};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use sbd_api::conditions::ConditionUpdate;
use sbd_api::config::Storage;
use sbd_api::{SBDConfig, names};

/// The device takes 4 MiB with 512-byte sectors, and 32 MiB with 4096-byte ones.
const SIZE: &str = "64Mi";

pub enum Plan {
    Create(PersistentVolumeClaim),
    Use(PersistentVolumeClaim),
    Wait(ConditionUpdate),
    /// The config names no storage.
    Without,
}

/// `None` if the config is invalid.
pub fn plan(cluster: &Cluster, view: &ConfigView) -> Option<Plan> {
    let config = &view.config;
    Some(match &view.effective.as_ref().ok()?.storage {
        None => Plan::Without,
        Some(Storage::Claim(name)) => match cluster.claims.get(name) {
            Some(claim) => check(cluster, config, claim),
            None => wait(
                "ClaimMissing",
                format!(
                    "the claim {name} does not exist in {}: create it, or fix sharedStoragePVC",
                    cluster.namespace
                ),
            ),
        },
        Some(Storage::Class(class)) => {
            let name = name_for(cluster, config, class);
            match cluster.claims.get(&name) {
                Some(claim)
                    if claim.owner_references().iter().any(|owner| owner.kind == "SBDConfig")
                        && !is_ours(config, claim) =>
                {
                    wait(
                        "ClaimTerminating",
                        format!("waiting for the claim {name} of an earlier SBDConfig to go"),
                    )
                }
                Some(claim) => check(cluster, config, claim),
                None if cluster.classes.contains_key(class) => Plan::Create(render(config, name, class)),
                None => wait(
                    "StorageClassMissing",
                    format!("the storage class {class} does not exist: create it, or fix sharedStorageClass"),
                ),
            }
        }
    })
}

pub fn unbound(claim: &PersistentVolumeClaim) -> Option<ConditionUpdate> {
    let message = format!(
        "the claim {} is not bound: describe it, and check that its class offers ReadWriteMany",
        claim.name_any()
    );
    let is_bound = claim.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Bound"));
    (!is_bound).then(|| ConditionUpdate::new(false, "ClaimNotBound", message))
}

/// A claim that we made for an earlier class, once no agent uses it.
pub fn spent(
    cluster: &Cluster,
    config: &SBDConfig,
    current: Option<&PersistentVolumeClaim>,
) -> Option<String> {
    let daemon_set = cluster.daemon_sets.get(&daemon_set::name(config))?;
    let has_moved = daemon_set::claim_name(daemon_set) == current.and_then(|it| it.metadata.name.as_ref())
        && daemon_set::is_rolled_out(daemon_set);
    let is_spent = |it: &&PersistentVolumeClaim| {
        is_ours(config, it)
            && it.uid() != current.and_then(ResourceExt::uid)
            && it.meta().deletion_timestamp.is_none()
    };
    cluster.claims.values().find(is_spent).filter(|_| has_moved).map(ResourceExt::name_any)
}

fn wait(reason: &str, message: String) -> Plan {
    Plan::Wait(ConditionUpdate::new(false, reason, message))
}

fn is_ours(config: &SBDConfig, claim: &PersistentVolumeClaim) -> bool {
    claim.owner_references().iter().any(|owner| Some(&owner.uid) == config.metadata.uid.as_ref())
}

fn mode(config: &SBDConfig) -> String {
    config.spec.shared_storage_volume_mode.as_str().into()
}

/// A claim's class and mode cannot change, so a change of either takes a second name.
fn name_for(cluster: &Cluster, config: &SBDConfig, class: &str) -> String {
    let plain = format!("{}-sbd-device", config.name_any());
    let long = sbd_protocol::device::short_name(&format!("{plain}-{class}-{}", mode(config).to_lowercase()));
    let suits = |spec: &PersistentVolumeClaimSpec| {
        (spec.storage_class_name.as_deref(), &spec.volume_mode) == (Some(class), &Some(mode(config)))
    };
    let is_taken =
        cluster.claims.get(&plain).and_then(|claim| claim.spec.as_ref()).is_some_and(|spec| !suits(spec));
    if is_taken || cluster.claims.contains_key(&long) { long } else { plain }
}

fn check(cluster: &Cluster, config: &SBDConfig, claim: &PersistentVolumeClaim) -> Plan {
    let (name, spec) = (claim.name_any(), claim.spec.clone().unwrap_or_default());
    let class = spec.storage_class_name.and_then(|class| cluster.classes.get(&class));
    let binds_on_use =
        class.is_some_and(|it| it.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"));
    if claim.meta().deletion_timestamp.is_some() {
        wait(
            "ClaimTerminating",
            format!(
                "the claim {name} is being deleted: delete the agents' pods to let it go, or name other storage"
            ),
        )
    } else if !spec.access_modes.iter().flatten().any(|it| it == "ReadWriteMany") {
        wait("ClaimUnfit", format!("the claim {name} is not ReadWriteMany: name one that is"))
    } else if spec.volume_mode != Some(mode(config)) {
        wait(
            "ClaimUnfit",
            format!("the claim {name} is not a {} volume: fix sharedStorageVolumeMode", mode(config)),
        )
    } else {
        unbound(claim).filter(|_| !binds_on_use).map_or_else(|| Plan::Use(claim.clone()), Plan::Wait)
    }
}

fn render(config: &SBDConfig, name: String, class: &str) -> PersistentVolumeClaim {
    let requests = Some([("storage".into(), Quantity(SIZE.into()))].into());
    PersistentVolumeClaim {
        metadata: ObjectMeta {
            name: Some(name),
            labels: Some([(names::CONFIG.into(), config.name_any())].into()),
            owner_references: Some(config.controller_owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        spec: Some(PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteMany".into()]),
            resources: Some(VolumeResourceRequirements { requests, limits: None }),
            storage_class_name: Some(class.into()),
            volume_mode: Some(mode(config)),
            ..PersistentVolumeClaimSpec::default()
        }),
        status: None,
    }
}
