//! The order in which the pods of all dead nodes are deleted, when the API server cannot take them all at once.

use k8s_openapi::api::core::v1::{Pod, Volume};
use kube::ResourceExt;
use sbd_protocol::remediation::Pods;
use std::cmp::Reverse;

/// What a pod's replacement waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// The pod belongs to a StatefulSet or a VM, or holds a volume. Nothing can run in its place until it is gone.
    Stateful,
    /// It may wait until the pod is gone. That is so for some Jobs, and may be for any controller that we do not know.
    Unknown,
    /// The pod's ReplicaSet creates another one, under another name, as soon as this one is terminating.
    Immediate,
}

/// What decides a pod's place in the order.
#[derive(Clone, Copy, Debug)]
pub struct Importance {
    pub replacement: Replacement,
    priority: i32,
    has_volume: bool,
}

/// Why a deletion is wanted, from the most urgent reason to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    FreeStatefulPod,
    /// The node's taint, which frees its volumes, must wait for this deletion.
    FreeVolumes,
    FreeOtherPod,
    /// The pod has been replaced. It may still count against a quota or an anti-affinity, and a Deployment with the
    /// strategy Recreate waits for it before a rollout.
    CleanUp,
    /// All of the node's last deletions failed. They may hang again, and must not take the others' turns.
    Retry,
}

/// The place of one deletion in the order. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub purpose: Purpose,
    priority: Reverse<i32>,
    /// A force deletion goes before a graceful one of the same importance, because it finishes a pod.
    is_graceful: bool,
}

impl Rank {
    pub fn retried_if(self, is_retry: bool) -> Self {
        Self { purpose: if is_retry { Purpose::Retry } else { self.purpose }, ..self }
    }
}

impl Importance {
    pub fn of(pod: &Pod) -> Self {
        let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        let has_volume = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).any(may_be_exclusive);
        let replacement = match owner.map(|owner| (&*owner.api_version, &*owner.kind)) {
            _ if has_volume => Replacement::Stateful,
            Some((_, "StatefulSet" | "VirtualMachineInstance")) => Replacement::Stateful,
            Some(("apps/v1", "ReplicaSet") | ("v1", "ReplicationController")) => Replacement::Immediate,
            _ => Replacement::Unknown,
        };
        let priority = pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or_default();
        Self { replacement, priority, has_volume }
    }

    /// The pod's priority, if it has a volume that only the taint frees.
    pub fn volume_priority(self) -> Option<i32> {
        self.has_volume.then_some(self.priority)
    }

    /// The rank of the pod's next deletion. `taint_priority` is the highest [priority](Self::volume_priority) of
    /// the pods whose volumes wait for the node's taint, if any do.
    pub fn rank(self, state: Pods, taint_priority: Option<i32>) -> Rank {
        let (purpose, priority) = match (self.replacement, taint_priority) {
            (Replacement::Stateful, _) => (Purpose::FreeStatefulPod, self.priority),
            (_, Some(priority)) => (Purpose::FreeVolumes, priority),
            (Replacement::Immediate, None) if state != Pods::Bound => (Purpose::CleanUp, self.priority),
            (Replacement::Immediate | Replacement::Unknown, None) => (Purpose::FreeOtherPod, self.priority),
        };
        Rank { purpose, priority: Reverse(priority), is_graceful: state == Pods::Bound }
    }
}

/// Whether the volume may be one that only one node can use. The operator reads no claims outside its namespace,
/// so every claim counts. An ephemeral volume does not, since the replacement gets a new one.
fn may_be_exclusive(volume: &Volume) -> bool {
    volume.persistent_volume_claim.is_some()
        || volume.iscsi.is_some()
        || volume.fc.is_some()
        || volume.aws_elastic_block_store.is_some()
        || volume.azure_disk.is_some()
        || volume.cinder.is_some()
        || volume.gce_persistent_disk.is_some()
        || volume.portworx_volume.is_some()
        || volume.rbd.is_some()
        || volume.vsphere_volume.is_some()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use serde_json::{Value, json};

    pub fn pod(kind: &str, priority: i32, volumes: Value) -> Importance {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "a", "controller": true});
        let spec = json!({"containers": [], "priority": priority, "volumes": volumes});
        let owners = if kind.is_empty() { json!([]) } else { json!([owner]) };
        Importance::of(
            &serde_json::from_value(json!({"metadata": {"ownerReferences": owners}, "spec": spec})).unwrap(),
        )
    }

    #[test]
    fn stateful_pods_go_first_by_priority_and_replaced_pods_go_last() {
        let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        let scratch = json!([{"name": "data", "ephemeral": {}}]);
        let ranks = [
            pod("VirtualMachineInstance", 9, json!([])).rank(Pods::Bound, None),
            pod("ReplicaSet", 5, claim).rank(Pods::Bound, Some(5)),
            pod("StatefulSet", 0, json!([])).rank(Pods::Terminating, None),
            pod("StatefulSet", 0, json!([])).rank(Pods::Bound, None),
            pod("ReplicaSet", 0, json!([])).rank(Pods::Bound, Some(5)),
            pod("ReplicaSet", 99, json!([])).rank(Pods::Bound, Some(0)),
            pod("ReplicaSet", 99, scratch).rank(Pods::Bound, None),
            pod("Job", 0, json!([])).rank(Pods::Terminating, None),
            pod("", 0, json!([])).rank(Pods::Bound, None),
            pod("ReplicaSet", 99, json!([])).rank(Pods::Terminating, None),
            pod("StatefulSet", 99, json!([])).rank(Pods::Bound, None).retried_if(true),
        ];
        assert!(ranks.is_sorted_by(|first, second| first < second), "{ranks:#?}");
    }
}
