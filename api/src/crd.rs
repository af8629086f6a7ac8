//! The CustomResourceDefinitions, from which `config/crd` is generated.

use crate::{EtcdMembership, SBDConfig, StorageBasedRemediation, StorageBasedRemediationTemplate};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, ValidationRule,
};
use kube::CustomResourceExt;

pub(crate) const DNS_SUBDOMAIN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub(crate) const DNS_SUBDOMAIN_OR_EMPTY: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$";
pub(crate) const LABEL_KEY: &str =
    r"^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
pub(crate) const UUID: &str = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$";

pub fn all() -> [CustomResourceDefinition; 4] {
    let mut remediation = with_optional_spec(StorageBasedRemediation::crd());
    // These go on the CRD and not the type, since a template holds the same type and may be edited.
    if let Some(spec) = root(&mut remediation).and_then(spec) {
        spec.x_kubernetes_validations = Some(
            (["nodeName", "bootID", "passive", "action"].map(immutable).into_iter())
                .chain([rule(
                    "self.?action.orValue('Fence') == 'Fence' || !self.passive && !has(self.confirmPoweredOff)",
                    "passive and confirmPoweredOff go only with the action Fence",
                )])
                .collect(),
        );
    }
    let mut config = SBDConfig::crd();
    if let Some(root) = root(&mut config) {
        let message = "metadata.name must be at most 63 characters, since it becomes a label";
        root.x_kubernetes_validations = Some(vec![rule("self.metadata.name.size() <= 63", message)]);
    }
    [config, remediation, with_optional_spec(StorageBasedRemediationTemplate::crd()), EtcdMembership::crd()]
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
