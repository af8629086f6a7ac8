//! Does what Node Health Check v0.12 does, with no rights but those that it gathers by label.

use crate::stage::{PATIENCE, Stage};
use crate::support::read;
use anyhow::{Context, Result};
use sbd_api::names;
use sbd_e2e::product::API_VERSION;
use sbd_e2e::{Kubectl, wait_for};
use serde_json::{Value, json};

pub const HOME: &str = "nhc";
/// The template in `config/samples`.
pub const SAMPLE: &str = "sbd";
/// A template without annotations.
pub const OLD: &str = "old";

const MULTIPLE_TEMPLATES: &str = "remediation.medik8s.io/multiple-templates-support";
const TEMPLATE_NAME: &str = "remediation.medik8s.io/template-name";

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
metadata: {name: old, namespace: nhc}
spec: {template: {spec: {}}}
"#;

pub struct Player {
    kubectl: Kubectl,
}

impl Player {
    pub fn install(stage: &Stage) -> Result<Self> {
        stage.admin().apply(&format!("---{MANIFESTS}"))?;
        stage.admin().apply(&read("config/samples/template.yaml").replace("sbd-system", HOME))?;
        let kubectl = Kubectl::new(stage.plane.service_account_kubeconfig(HOME, "nhc")?);
        wait_for("its rights", PATIENCE, || kubectl.get(&["sbrt", SAMPLE, "-n", HOME]).map(Some))?;
        Ok(Self { kubectl })
    }

    /// Returns the name of the remediation that it made. It makes none if one in any namespace looks
    /// like its own for this node and template, whoever made that and however it ended.
    pub fn remediate(&self, template_name: &str, node: &str) -> Result<Option<String>> {
        let looks_like_its_own = |remediation: &Value| {
            let metadata = &remediation["metadata"];
            match metadata["annotations"].get(TEMPLATE_NAME) {
                Some(name) => name == template_name && metadata["annotations"][names::NODE_NAME] == node,
                None => metadata["name"] == node,
            }
        };
        if self.kubectl.remediations()?.iter().any(looks_like_its_own) {
            return Ok(None);
        }
        let template = self.kubectl.get(&["sbrt", template_name, "-n", HOME])?;
        let owner = json!({"apiVersion": "remediation.medik8s.io/v1alpha1", "kind": "NodeHealthCheck", "name": "workers", "uid": "1", "controller": false});
        let mut metadata = json!({
            "namespace": HOME,
            "labels": {"app.kubernetes.io/part-of": "node-healthcheck-controller"},
            "annotations": {names::NODE_NAME: node, TEMPLATE_NAME: template_name},
            "ownerReferences": [owner],
        });
        match template["metadata"]["annotations"].get(MULTIPLE_TEMPLATES) {
            Some(_) => metadata["generateName"] = format!("{node}-").into(),
            None => metadata["name"] = node.into(),
        }
        let remediation = json!({"apiVersion": API_VERSION, "kind": "StorageBasedRemediation", "metadata": metadata, "spec": template["spec"]["template"]["spec"]});
        let create = ["create", "-f", "-", "--output=jsonpath={.metadata.name}"];
        let name = self.kubectl.output(&create, Some(&remediation.to_string()))?.success()?;
        Ok(Some(name.trim().into()))
    }

    pub fn must_remediate(&self, template_name: &str, node: &str) -> Result<String> {
        self.remediate(template_name, node)?.with_context(|| format!("a remediation blocks it for {node}"))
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
