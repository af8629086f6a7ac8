//! The pods of the simulated nodes. A tenth belong to StatefulSets and have a claim, and the others belong to
//! ReplicaSets. Nothing runs them, and nothing replaces them.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{ApiClient, Machine};

pub const PODS_PER_NODE: usize = 30;
pub const PODS: &str = "/api/v1/namespaces/default/pods";

/// A node has one pod of each owner in its group, and there are this many groups.
const GROUPS: usize = 10;

/// The owners of the pods, by group.
pub struct Workloads(Vec<Vec<Owner>>);

struct Owner {
    name: String,
    is_stateful: bool,
    reference: Value,
}

impl Workloads {
    pub fn create(api: &ApiClient) -> Result<Self> {
        let group = |group| (0..PODS_PER_NODE).map(|index| Owner::create(api, group, index)).collect();
        Ok(Self((0..GROUPS).map(group).collect::<Result<_>>()?))
    }

    /// Creates the pods that are bound to one node.
    pub fn create_pods(&self, api: &ApiClient, machine: &Machine) -> Result<()> {
        let owners = &self.0[machine.number % GROUPS];
        owners.iter().try_for_each(|owner| api.create(PODS, &owner.pod(machine)).map(drop))
    }

    /// Reports the node's pods as running and Ready, as its kubelet would have.
    pub fn report_ready(api: &ApiClient, machine: &Machine) -> Result<()> {
        let ready =
            json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        pods_of(api, machine)?.iter().try_for_each(|pod| {
            let name = pod["metadata"]["name"].as_str().context("a pod has no name")?;
            api.merge(&format!("{PODS}/{name}/status"), &ready).map(drop)
        })
    }
}

/// Lists the pods that are bound to the node.
pub fn pods_of(api: &ApiClient, machine: &Machine) -> Result<Vec<Value>> {
    let mut list =
        api.get(&format!("{PODS}?resourceVersion=0&fieldSelector=spec.nodeName={}", machine.name))?;
    Ok(std::mem::take(list["items"].as_array_mut().context("no list")?))
}

impl Owner {
    fn create(api: &ApiClient, group: usize, index: usize) -> Result<Self> {
        // The API server lists pods by name, so this spreads the stateful ones over a node's list.
        let (name, is_stateful) = (format!("app-{index:02}-{group}"), index % 10 == 9);
        let kind = if is_stateful { "StatefulSet" } else { "ReplicaSet" };
        let labels = json!({"app": name});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers()}});
        let object = json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
        let path = format!("/apis/apps/v1/namespaces/default/{}s", kind.to_lowercase());
        let created: Value = serde_json::from_str(&api.create(&path, &object)?)?;
        let uid = &created["metadata"]["uid"];
        let reference =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true});
        Ok(Self { name, is_stateful, reference })
    }

    fn pod(&self, machine: &Machine) -> Value {
        let mut pod = json!({
            "metadata": {"generateName": format!("{}-", self.name), "labels": {"app": self.name}, "ownerReferences": [self.reference]},
            "spec": {"nodeName": machine.name, "containers": containers()},
        });
        if self.is_stateful {
            let name = format!("{}-{}", self.name, machine.number / GROUPS);
            let claim = json!({"claimName": format!("data-{name}")});
            pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": claim}]);
            pod["metadata"]["name"] = name.into();
        }
        pod
    }
}

fn containers() -> Value {
    json!([{"name": "work", "image": sbd_e2e::BUSYBOX_IMAGE}])
}
