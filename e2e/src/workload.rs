//! The test workload: a StatefulSet whose pods write their name, their node and the time to the
//! activity log five times a second. A test reads that log to see where and when a pod ran.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{BUSYBOX_IMAGE, Cluster, Node, PodRun, wait_for};

const SCRIPT: &str = r#"trap 'exit 0' TERM
while :; do echo "$POD $NODE ${EPOCHREALTIME:-$(date +%s)} $POD_UID" >>"/ledger/$POD"; sleep 0.2; done"#;

pub struct Workload<'a> {
    cluster: &'a Cluster,
    name: String,
}

impl<'a> Workload<'a> {
    /// Creates the StatefulSet in the namespace `default`, and waits until every pod has written a line. The
    /// pods run on `preferred` whenever that node accepts pods.
    pub fn start(cluster: &'a Cluster, name: &str, replicas: u32, preferred: Node) -> Result<Self> {
        cluster.kubectl().apply(&manifest(name, replicas, preferred).to_string())?;
        let workload = Self { cluster, name: name.to_owned() };
        wait_for(&format!("{name} to run"), Duration::from_secs(180), || {
            let activity_log = cluster.activity_log()?;
            Ok((0..replicas)
                .all(|ordinal| !activity_log.runs(&workload.pod(ordinal)).is_empty())
                .then_some(()))
        })?;
        Ok(workload)
    }

    /// Returns the name of the pod with this ordinal.
    pub fn pod(&self, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.name)
    }

    /// Returns the newest instance of the pod with this ordinal that the activity log shows.
    pub fn latest_run(&self, ordinal: u32) -> Result<PodRun> {
        let pod = self.pod(ordinal);
        self.cluster.activity_log()?.runs(&pod).pop().with_context(|| format!("{pod} never ran"))
    }

    /// Waits until a pod has written from a node other than `from`, and returns that new run.
    pub fn wait_until_moved(&self, ordinal: u32, from: Node, timeout: Duration) -> Result<PodRun> {
        wait_for(&format!("{} to leave {from}", self.pod(ordinal)), timeout, || {
            Ok(Some(self.latest_run(ordinal)?).filter(|run| run.node != from))
        })
    }
}

fn manifest(name: &str, replicas: u32, preferred: Node) -> Value {
    let env = [("POD", "metadata.name"), ("NODE", "spec.nodeName"), ("POD_UID", "metadata.uid")]
        .map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}));
    let preference = json!({"weight": 100, "preference": {"matchExpressions": [
        {"key": "kubernetes.io/hostname", "operator": "In", "values": [preferred.name()]},
    ]}});
    let pod = json!({
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}},
        // Keeps the scheduler from spreading the replicas, as it does by default.
        "topologySpreadConstraints": [{
            "maxSkew": 1, "topologyKey": "kubernetes.io/os", "whenUnsatisfiable": "ScheduleAnyway",
        }],
        "containers": [{
            "name": "writer",
            "image": BUSYBOX_IMAGE,
            "command": ["sh", "-c", SCRIPT],
            "env": env,
            "volumeMounts": [{"name": "ledger", "mountPath": "/ledger"}],
        }],
        "volumes": [{"name": "ledger", "hostPath": {"path": "/ledger"}}],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    })
}
