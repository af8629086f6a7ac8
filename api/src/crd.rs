//! The CustomResourceDefinitions, from which `config/crd` is generated.

use crate::{SBDConfig, StorageBasedRemediation, StorageBasedRemediationTemplate};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, ValidationRule,
};
use kube::CustomResourceExt;

pub(crate) const DNS_SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(crate) const DNS_SUBDOMAIN_OR_EMPTY: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$";
pub(crate) const UUID: &str = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$";

pub fn all() -> [CustomResourceDefinition; 3] {
    let mut remediation = with_optional_spec(StorageBasedRemediation::crd());
    // These go on the CRD and not the type, since a template holds the same type and may be edited.
    if let Some(spec) = root(&mut remediation).and_then(spec) {
        spec.x_kubernetes_validations = Some(["nodeName", "bootID", "passive"].map(immutable).into());
    }
    let mut config = SBDConfig::crd();
    if let Some(root) = root(&mut config) {
        let message = "metadata.name must be at most 63 characters, since it becomes a label";
        root.x_kubernetes_validations = Some(vec![rule("self.metadata.name.size() <= 63", message)]);
    }
    [config, remediation, with_optional_spec(StorageBasedRemediationTemplate::crd())]
}

pub(crate) fn rule(cel: &str, message: &str) -> ValidationRule {
    ValidationRule { rule: cel.into(), message: Some(message.into()), ..ValidationRule::default() }
}

fn immutable(field: &str) -> ValidationRule {
    rule(
        &format!(
            "has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
        ),
        &format!("{field} cannot change: create another remediation"),
    )
}

fn with_optional_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    if let Some(root) = root(&mut crd) {
        root.required = None;
        if let Some(spec) = spec(root) {
            spec.default = Some(JSON(serde_json::json!({})));
        }
    }
    crd
}

fn root(crd: &mut CustomResourceDefinition) -> Option<&mut JSONSchemaProps> {
    crd.spec.versions.first_mut()?.schema.as_mut()?.open_api_v3_schema.as_mut()
}

fn spec(root: &mut JSONSchemaProps) -> Option<&mut JSONSchemaProps> {
    root.properties.as_mut()?.get_mut("spec")
}
