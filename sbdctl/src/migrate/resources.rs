//! Converts the configs, remediations and templates of medik8s to ours.

use super::fields::{self, NO_RENAMES};
use super::input::Object;
use crate::node_health_check::MULTIPLE_TEMPLATES;
use anyhow::Result;
use kube::{CustomResourceExt, Resource};
use sbd_api::config::SBDConfigSpec;
use sbd_api::{SBDConfig, StorageBasedRemediation, StorageBasedRemediationTemplate};
use serde::Serialize;
use serde_json::{Map, Value, json};

// The API groups and kinds under which medik8s has published these resources.
pub const GROUPS: [&str; 2] = ["medik8s.medik8s.io", "storage-based-remediation.medik8s.io"];
pub const CONFIG_KINDS: [&str; 2] = ["SBDConfig", "StorageBasedRemediationConfig"];
pub const REMEDIATION_KINDS: [&str; 2] = ["SBDRemediation", "StorageBasedRemediation"];
pub const TEMPLATE_KINDS: [&str; 2] = ["SBDRemediationTemplate", "StorageBasedRemediationTemplate"];

/// Fields of a config that have another name in medik8s, as (their name, our name).
const RENAMES: [(&str, &str); 4] = [
    ("watchdogPath", "sbdWatchdogPath"),
    ("sbrTimeoutSeconds", "sbdTimeoutSeconds"),
    ("sbrUpdateInterval", "sbdUpdateInterval"),
    ("ioTimeout", "iotimeout"),
];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A converted resource, as it is printed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    api_version: String,
    pub kind: String,
    pub metadata: Map<String, Value>,
    pub spec: Map<String, Value>,
}

impl Manifest {
    /// Returns a `K` with an empty spec, and with the name, labels and annotations of `object`. Metadata
    /// that an API server added is left out.
    pub fn with_metadata_of<K: Resource<DynamicType = ()>>(object: &Object, namespace: &str) -> Result<Self> {
        let invalid = |problem: &str| object.error(&format!("metadata.name is {problem}"));
        let name = object.name().ok_or_else(|| invalid("missing, or is not text"))?;
        crate::parse::name(name).map_err(|rule| invalid(&format!("not valid: {rule}")))?;
        let mut metadata =
            Map::from_iter([("name".into(), name.into()), ("namespace".into(), namespace.into())]);
        for (key, field) in object.yaml.get("metadata").iter().flat_map(|metadata| metadata.fields()) {
            match key {
                "namespace" if field.to_json() != namespace => {
                    let moved = format!("moved to the operator's namespace, {namespace}");
                    object.warn_at(field, &format!("{moved}. Use -n to name another"));
                }
                "labels" | "annotations" => {
                    let schema = json!({ "type": "object", "additionalProperties": { "type": "string" } });
                    let mut map = fields::copy(object, field, &format!("metadata.{key}"), &schema)?;
                    if let Value::Object(entries) = &mut map {
                        entries.remove(LAST_APPLIED);
                    }
                    if map != json!({}) {
                        metadata.insert(key.into(), map);
                    }
                }
                _ => {}
            }
        }
        let (api_version, kind) = (K::api_version(&()).into(), K::kind(&()).into());
        Ok(Self { api_version, kind, metadata, spec: Map::new() })
    }

    /// Returns a `K` with the metadata of `object`, and with the fields of its spec that a `K` has.
    fn convert<K>(object: &Object, namespace: &str, renames: &[(&str, &str)]) -> Result<Self>
    where
        K: Resource<DynamicType = ()> + CustomResourceExt,
    {
        let mut manifest = Self::with_metadata_of::<K>(object, namespace)?;
        for (key, field) in object.yaml.fields() {
            match key {
                "apiVersion" | "kind" | "metadata" | "status" => {}
                "spec" => {
                    let schema = fields::spec_schema::<K>()?;
                    let spec = fields::copy_and_rename(object, field, key, &schema, renames)?;
                    manifest.spec = serde_json::from_value(spec)?;
                }
                _ => object.warn_at(field, &format!("{key} has no equivalent, and is left out")),
            }
        }
        Ok(manifest)
    }
}

/// Converts a config, and warns of the settings that do not carry over safely.
pub fn convert_config(object: &Object, namespace: &str) -> Result<Manifest> {
    let mut config = Manifest::convert::<SBDConfig>(object, namespace, &RENAMES)?;
    let field = |key| object.yaml.get("spec").and_then(|spec| spec.get(key));
    // An image of "" is in the input but was not copied, and needs no warning.
    if let Some(image) = field("image")
        && config.spec.remove("image").is_some()
    {
        object.warn_at(image, "spec.image is left out, because medik8s' agent does not work here: agents get the operator's image");
    }
    if let Some(claim) = field("sharedStoragePVC") {
        object.warn_at(claim, &format!("the claim must be in {namespace}, and the SBD device that medik8s wrote cannot be reused: name a new, empty claim"));
    }
    if let Some(policy) = field("imagePullPolicy").filter(|policy| policy.to_json() == "Always") {
        let risk = "with the pull policy Always, a slow registry can reset a node whose agent restarts";
        object.warn_at(policy, risk);
    }
    Ok(config)
}

/// Sets the storage class if the config names no storage, and then validates the spec as a whole.
///
/// This is separate from [`convert_config`], because NodeHealthChecks change and add configs in between.
pub fn finish_config(object: &Object, config: &mut Manifest, class: Option<&String>) -> Result<()> {
    let mut spec: SBDConfigSpec = serde_json::from_value(config.spec.clone().into())
        .map_err(|error| object.error(&error.to_string()))?;
    if spec.shared_storage_class.is_none() && spec.shared_storage_pvc.is_none() {
        if let Some(class) = class {
            config.spec.insert("sharedStorageClass".into(), class.as_str().into());
        } else {
            object.warn("the config names no storage, so it cannot be applied: pass --storage-class");
        }
        // This placeholder lets the validation below get past the missing storage.
        spec.shared_storage_class = Some(String::new());
    }
    let Err(invalid) = spec.effective() else { return Ok(()) };
    // The error points to the line of the invalid field, which may have its medik8s name in the input.
    let old_name = RENAMES.iter().find(|(_, new)| *new == invalid.field).map_or("", |(old, _)| old);
    let field = object.yaml.get("spec").and_then(|spec| spec.get(invalid.field).or(spec.get(old_name)));
    Err(object.error_at(field.unwrap_or(&object.yaml), &invalid.to_string()))
}

/// Converts a remediation, or returns `None` if it has already been acted on.
pub fn convert_remediation(object: &Object, namespace: &str) -> Result<Option<Manifest>> {
    if object.yaml.get("status").is_some_and(|status| status.fields().next().is_some()) {
        object.warn("left out: it already has a status, and a copy would reset the node again");
        return Ok(None);
    }
    object.warn("applying this resets its node");
    Manifest::convert::<StorageBasedRemediation>(object, namespace, NO_RENAMES).map(Some)
}

pub fn convert_template(object: &Object, namespace: &str) -> Result<Manifest> {
    let mut template = Manifest::convert::<StorageBasedRemediationTemplate>(object, namespace, NO_RENAMES)?;
    template.spec.entry("template").or_insert(json!({ "spec": {} }));
    // Without this annotation, Node Health Check names each remediation after its node, and does nothing if
    // another remediation already has that name.
    if let Value::Object(annotations) = template.metadata.entry("annotations").or_insert(json!({})) {
        annotations.entry(MULTIPLE_TEMPLATES).or_insert("true".into());
    }
    Ok(template)
}
