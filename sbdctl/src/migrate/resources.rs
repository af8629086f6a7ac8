//! Configs, remediations and templates, under their other names.

use super::fields;
use super::source::Object;
use crate::node_health_check::MULTIPLE_TEMPLATES;
use anyhow::Result;
use kube::{CustomResourceExt, Resource};
use sbd_api::config::SBDConfigSpec;
use sbd_api::{SBDConfig, StorageBasedRemediation, StorageBasedRemediationTemplate};
use serde::Serialize;
use serde_json::{Map, Value, json};

const RENAMES: [(&str, &str); 4] = [
    ("watchdogPath", "sbdWatchdogPath"),
    ("sbrTimeoutSeconds", "sbdTimeoutSeconds"),
    ("sbrUpdateInterval", "sbdUpdateInterval"),
    ("ioTimeout", "iotimeout"),
];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    api_version: String,
    pub kind: String,
    pub metadata: Map<String, Value>,
    pub spec: Map<String, Value>,
}

impl Manifest {
    /// Without a spec, and without what an API server has added.
    pub fn named_after<K: Resource<DynamicType = ()>>(object: &Object, namespace: &str) -> Result<Self> {
        let name = object
            .name()
            .ok_or_else(|| object.error(&object.tree, "metadata.name is missing, or is not text"))?;
        crate::arguments::name(name)
            .map_err(|rule| object.error(&object.tree, &format!("metadata.name is not valid: {rule}")))?;
        let mut metadata =
            Map::from_iter([("name".into(), name.into()), ("namespace".into(), namespace.into())]);
        for (key, field) in object.tree.get("metadata").iter().flat_map(|it| it.fields()) {
            match key {
                "namespace" if field.value() != namespace => {
                    object.warn(
                        field,
                        &format!("moved to {namespace}, the operator's namespace (-n names another)"),
                    );
                }
                "labels" | "annotations" => {
                    let texts = json!({ "type": "object", "additionalProperties": { "type": "string" } });
                    let mut map = fields::copy(object, field, &format!("metadata.{key}"), &texts, &[])?;
                    map.as_object_mut().map(|it| it.remove(LAST_APPLIED));
                    metadata.extend((map != json!({})).then(|| (key.into(), map)));
                }
                _ => {}
            }
        }
        Ok(Self {
            api_version: K::api_version(&()).into(),
            kind: K::kind(&()).into(),
            metadata,
            spec: Map::new(),
        })
    }

    fn of<K>(object: &Object, namespace: &str, renames: &[(&str, &str)]) -> Result<Self>
    where
        K: Resource<DynamicType = ()> + CustomResourceExt,
    {
        let mut manifest = Self::named_after::<K>(object, namespace)?;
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
    let mut config = Manifest::of::<SBDConfig>(object, namespace, &RENAMES)?;
    let field = |key| object.tree.get("spec").and_then(|spec| spec.get(key));
    if let Some(image) = field("image").filter(|_| config.spec.contains_key("image")) {
        config.spec.remove("image");
        object.warn(image, "spec.image is left out, since medik8s' agent does not work here: agents get the operator's image");
    }
    if let Some(claim) = field("sharedStoragePVC") {
        object.warn(claim, &format!("the claim must be in {namespace}, and must not hold medik8s' device"));
    }
    if let Some(policy) = field("imagePullPolicy").filter(|it| it.value() == "Always") {
        object.warn(
            policy,
            "with imagePullPolicy Always, a slow registry can reset a node whose agent restarts",
        );
    }
    Ok(config)
}

/// Names the storage if it must, and checks what one field alone cannot show.
pub fn finish_config(object: &Object, config: &mut Manifest, class: Option<&String>) -> Result<()> {
    let mut spec: SBDConfigSpec = serde_json::from_value(config.spec.clone().into())
        .map_err(|error| object.error(&object.tree, &error.to_string()))?;
    if spec.shared_storage_class.is_none() && spec.shared_storage_pvc.is_none() {
        match class {
            Some(class) => drop(config.spec.insert("sharedStorageClass".into(), class.as_str().into())),
            None => object.warn(
                &object.tree,
                "it names no storage, so the cluster will refuse it: pass --storage-class",
            ),
        }
        spec.shared_storage_class = Some(String::new());
    }
    let Err(invalid) = spec.effective() else { return Ok(()) };
    let theirs = RENAMES.iter().find(|it| it.1 == invalid.field).map_or("", |it| it.0);
    let at = object.tree.get("spec").and_then(|spec| spec.get(invalid.field).or(spec.get(theirs)));
    Err(object.error(at.unwrap_or(&object.tree), &invalid.to_string()))
}

pub fn remediation(object: &Object, namespace: &str) -> Result<Option<Manifest>> {
    if object.tree.get("status").is_some_and(|status| status.fields().next().is_some()) {
        object.warn(
            &object.tree,
            "left out: it has a status, so it was acted on, and a copy would reset the node again",
        );
        return Ok(None);
    }
    object.warn(&object.tree, "applying this resets its node");
    Manifest::of::<StorageBasedRemediation>(object, namespace, &[]).map(Some)
}

pub fn template(object: &Object, namespace: &str) -> Result<Manifest> {
    let mut template = Manifest::of::<StorageBasedRemediationTemplate>(object, namespace, &[])?;
    template.spec.entry("template").or_insert(json!({ "spec": {} }));
    if let Value::Object(annotations) = template.metadata.entry("annotations").or_insert(json!({})) {
        annotations.entry(MULTIPLE_TEMPLATES).or_insert("true".into());
    }
    Ok(template)
}
