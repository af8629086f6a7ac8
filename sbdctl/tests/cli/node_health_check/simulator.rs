//! Simulates Node Health Check v0.12, with only the permissions that it gets by ClusterRole aggregation.

use crate::support::read;
use crate::test_cluster::{TIMEOUT, TestCluster};
use anyhow::{Context, Result};
use sbd_api::names;
use sbd_e2e::product::API_VERSION;
use sbd_e2e::{Kubectl, wait_for};
use serde_json::{Value, json};

pub const NHC_NAMESPACE: &str = "nhc";
/// The template in `config/samples`.
pub const SAMPLE: &str = "sbd";
/// A template without annotations.
pub const PLAIN_TEMPLATE: &str = "old";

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

pub struct SimulatedNhc {
    kubectl: Kubectl,
}

impl SimulatedNhc {
    pub fn install(cluster: &TestCluster) -> Result<Self> {
        cluster.admin().apply(&format!("---{MANIFESTS}"))?;
        cluster.admin().apply(&read("config/samples/template.yaml").replace("sbd-system", NHC_NAMESPACE))?;
        let kubectl = Kubectl::new(cluster.plane.service_account_kubeconfig(NHC_NAMESPACE, "nhc")?);
        wait_for("its rights", TIMEOUT, || kubectl.get(&["sbrt", SAMPLE, "-n", NHC_NAMESPACE]).map(Some))?;
        Ok(Self { kubectl })
    }

    /// Creates a remediation and returns its name. Like Node Health Check, it creates none if any namespace
    /// has one that looks like its own for this node and template, whoever made it and however it ended.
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
        let template = self.kubectl.get(&["sbrt", template_name, "-n", NHC_NAMESPACE])?;
        let owner = json!({"apiVersion": "remediation.medik8s.io/v1alpha1", "kind": "NodeHealthCheck", "name": "workers", "uid": "1", "controller": false});
        let mut metadata = json!({
            "namespace": NHC_NAMESPACE,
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
            .run(&["annotate", "--overwrite", "sbr", name, "-n", NHC_NAMESPACE, &format!("{key}={value}")])
            .map(drop)
    }

    /// Deletes a remediation, and waits until it is gone.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.kubectl.run(&["delete", "sbr", name, "-n", NHC_NAMESPACE, "--timeout=30s"]).map(drop)
    }

    /// Waits for `status.reason`, and returns the status of `Succeeded` then.
    pub fn succeeded_at(&self, name: &str, reason: &str) -> Result<Value> {
        wait_for(&format!("{name} to reach {reason}"), TIMEOUT, || {
            let status = self.kubectl.get(&["sbr", name, "-n", NHC_NAMESPACE])?["status"].take();
            anyhow::ensure!(status["reason"] == reason, "it says {}", status["message"]);
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            Ok(conditions
                .find(|condition| condition["type"] == "Succeeded")
                .map(|condition| condition["status"].clone()))
        })
    }
}
