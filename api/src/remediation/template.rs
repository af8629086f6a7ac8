//! The `StorageBasedRemediationTemplate` resource, from which Node Health Check creates remediations.

use super::RemediationSpec;
use crate::validation::rule;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The template for each remediation.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "storage-based-remediation.medik8s.io",
    version = "v1alpha1",
    kind = "StorageBasedRemediationTemplate",
    namespaced,
    status = "TemplateStatus",
    category = "sbd",
    shortname = "sbrt",
    doc = "The template from which Node Health Check creates a StorageBasedRemediation for an unhealthy node.",
    printcolumn(name = "Reason", type_ = "string", json_path = ".spec.template.spec.reason"),
    printcolumn(name = "Timeout", type_ = "integer", json_path = ".spec.template.spec.timeoutSeconds"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default)]
pub struct TemplateSpec {
    /// The remediation to create.
    pub template: Template,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "!has(self.spec.confirmPoweredOff)",
        "a template may not hold confirmPoweredOff: only a person can say that one machine is off"
    ),
    rule(
        "!has(self.spec.bootID) && self.spec.?nodeName.orValue('') == ''",
        "a template may not hold nodeName or bootID: it serves every node"
    ),
]))]
#[serde(default)]
pub struct Template {
    /// The remediation's spec. It may be empty.
    pub spec: RemediationSpec,
}

/// No controller acts on a template, so its status stays empty.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}
