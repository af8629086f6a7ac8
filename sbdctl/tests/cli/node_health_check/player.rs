//! Does what Node Health Check does, with no rights but those that it gathers by label.

use super::stage::{PATIENCE, Stage};
use anyhow::Result;
use sbd_api::names;
use sbd_e2e::product::API_VERSION;
use sbd_e2e::{Kubectl, wait_for};
use serde_json::{Value, json};

pub const HOME: &str = "nhc";

const MANIFESTS: &str = r#"
{apiVersion: v1, kind: Namespace, metadata: {name: nhc}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: nhc, namespace: nhc}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nhc}
aggregationRule:
  clusterRoleSelectors: [{matchLabels: {rbac.ext-remediation/aggregate-to-ext-remediation: "true"}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nhc}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nhc}
subjects: [{kind: ServiceAccount, name: nhc, namespace: nhc}]
---
apiVersion: storage-based-remediation.medik8s.io/v1alpha1
kind: StorageBasedRemediationTemplate
metadata:
  name: sbd
  namespace: nhc
  annotations: {remediation.medik8s.io/multiple-templates-support: "true"}
spec: {template: {spec: {}}}
"#;

pub struct Player {
    kubectl: Kubectl,
    spec: Value,
}

impl Player {
    pub fn install(stage: &Stage) -> Result<Self> {
        stage.admin().apply(&format!("---{MANIFESTS}"))?;
        let kubectl = Kubectl::new(stage.plane.service_account_kubeconfig(HOME, "nhc")?);
        let template =
            wait_for("its rights", PATIENCE, || kubectl.get(&["sbrt", "sbd", "-n", HOME]).map(Some))?;
        Ok(Self { kubectl, spec: template["spec"]["template"]["spec"].clone() })
    }

    pub fn remediate(&self, name: &str, node: &str) -> Result<()> {
        let metadata = json!({"name": name, "namespace": HOME, "annotations": {names::NODE_NAME: node}});
        let remediation = json!({"apiVersion": API_VERSION, "kind": "StorageBasedRemediation", "metadata": metadata, "spec": self.spec});
        self.kubectl.output(&["create", "-f", "-"], Some(&remediation.to_string()))?.success().map(drop)
    }

    pub fn annotate(&self, name: &str, key: &str, value: &str) -> Result<()> {
        self.kubectl
            .run(&["annotate", "--overwrite", "sbr", name, "-n", HOME, &format!("{key}={value}")])
            .map(drop)
    }

    /// Returns once it has vanished.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.kubectl.run(&["delete", "sbr", name, "-n", HOME, "--timeout=30s"]).map(drop)
    }

    /// Waits for `status.reason`, and returns the status of `Succeeded` then.
    pub fn succeeded_at(&self, name: &str, reason: &str) -> Result<Value> {
        wait_for(&format!("{name} to reach {reason}"), PATIENCE, || {
            let status = self.kubectl.get(&["sbr", name, "-n", HOME])?["status"].take();
            anyhow::ensure!(status["reason"] == reason, "it says {}", status["message"]);
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            Ok(conditions.find(|it| it["type"] == "Succeeded").map(|it| it["status"].clone()))
        })
    }
}
