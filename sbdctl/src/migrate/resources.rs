//! Converts the configs, remediations and templates of medik8s to ours.

use super::fields;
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
pub const CONFIGS: [&str; 2] = ["SBDConfig", "StorageBasedRemediationConfig"];
pub const REMEDIATIONS: [&str; 2] = ["SBDRemediation", "StorageBasedRemediation"];
pub const TEMPLATES: [&str; 2] = ["SBDRemediationTemplate", "StorageBasedRemediationTemplate"];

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
        let invalid = |problem: &str| object.error(&object.tree, &format!("metadata.name is {problem}"));
        let name = object.name().ok_or_else(|| invalid("missing, or is not text"))?;
        crate::parse::name(name).map_err(|rule| invalid(&format!("not valid: {rule}")))?;
        let mut metadata =
            Map::from_iter([("name".into(), name.into()), ("namespace".into(), namespace.into())]);
        for (key, field) in object.tree.get("metadata").iter().flat_map(|metadata| metadata.fields()) {
            match key {
                "namespace" if field.value() != namespace => {
                    object.warn(
                        field,
                        &format!("moved to the operator's namespace, {namespace}. Use -n to name another"),
                    );
                }
                "labels" | "annotations" => {
                    let texts = json!({ "type": "object", "additionalProperties": { "type": "string" } });
                    let mut map = fields::copy(object, field, &format!("metadata.{key}"), &texts, &[])?;
                    map.as_object_mut().map(|map| map.remove(LAST_APPLIED));
                    metadata.extend((map != json!({})).then(|| (key.into(), map)));
                }
                _ => {}
            }
        }
        let (api_version, kind) = (K::api_version(&()).into(), K::kind(&()).into());
        Ok(Self { api_version, kind, metadata, spec: Map::new() })
    }

    fn convert<K>(object: &Object, namespace: &str, renames: &[(&str, &str)]) -> Result<Self>
    where
        K: Resource<DynamicType = ()> + CustomResourceExt,
    {
        let mut manifest = Self::with_metadata_of::<K>(object, namespace)?;
        for (key, field) in object.tree.fields() {
            match key {
                "apiVersion" | "kind" | "metadata" | "status" => {}
                "spec" => {
                    let spec = fields::copy(object, field, key, &fields::schema::<K>()?, renames)?;
                    manifest.spec = serde_json::from_value(spec)?;
                }
                _ => object.warn(field, &format!("{key} has no equivalent, and is left out")),
            }
        }
        Ok(manifest)
    }
}

pub fn config(object: &Object, namespace: &str) -> Result<Manifest> {
    let mut config = Manifest::convert::<SBDConfig>(object, namespace, &RENAMES)?;
    let field = |key| object.tree.get("spec").and_then(|spec| spec.get(key));
    if let Some(image) = field("image").filter(|_| config.spec.contains_key("image")) {
        config.spec.remove("image");
        object.warn(image, "spec.image is left out, because medik8s' agent does not work here: agents get the operator's image");
    }
    if let Some(claim) = field("sharedStoragePVC") {
        object.warn(claim, &format!("the claim must be in {namespace}, and must not hold medik8s' device"));
    }
    if let Some(policy) = field("imagePullPolicy").filter(|policy| policy.value() == "Always") {
        object.warn(
            policy,
            "with the pull policy Always, a slow registry can reset a node whose agent restarts",
        );
    }
    Ok(config)
}

/// Sets the storage class if the config names no storage, and then validates the spec as a whole.
pub fn finish_config(object: &Object, config: &mut Manifest, class: Option<&String>) -> Result<()> {
    let mut spec: SBDConfigSpec = serde_json::from_value(config.spec.clone().into())
        .map_err(|error| object.error(&object.tree, &error.to_string()))?;
    if spec.shared_storage_class.is_none() && spec.shared_storage_pvc.is_none() {
        match class {
            Some(class) => drop(config.spec.insert("sharedStorageClass".into(), class.as_str().into())),
            None => object.warn(&object.tree, "it is not valid without storage: pass --storage-class"),
        }
        // This placeholder lets the validation below get past the missing storage.
        spec.shared_storage_class = Some(String::new());
    }
    let Err(invalid) = spec.effective() else { return Ok(()) };
    let old_name = RENAMES.iter().find(|(_, new)| *new == invalid.field).map_or("", |(old, _)| old);
    let at = object.tree.get("spec").and_then(|spec| spec.get(invalid.field).or(spec.get(old_name)));
    Err(object.error(at.unwrap_or(&object.tree), &invalid.to_string()))
}

/// Converts a remediation, or returns `None` if it has already been acted on.
pub fn remediation(object: &Object, namespace: &str) -> Result<Option<Manifest>> {
    if object.tree.get("status").is_some_and(|status| status.fields().next().is_some()) {
        object.warn(&object.tree, "left out: it already has a status, and a copy would reset the node again");
        return Ok(None);
    }
    object.warn(&object.tree, "applying this resets its node");
    Manifest::convert::<StorageBasedRemediation>(object, namespace, &[]).map(Some)
}

pub fn template(object: &Object, namespace: &str) -> Result<Manifest> {
    let mut template = Manifest::convert::<StorageBasedRemediationTemplate>(object, namespace, &[])?;
    template.spec.entry("template").or_insert(json!({ "spec": {} }));
    if let Value::Object(annotations) = template.metadata.entry("annotations").or_insert(json!({})) {
        annotations.entry(MULTIPLE_TEMPLATES).or_insert("true".into());
    }
    Ok(template)
}
