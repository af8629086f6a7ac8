//! Copies fields that our CRDs know, and checks them against those CRDs.

use super::source::Object;
use super::tree::Tree;
use anyhow::{Context, Result};
use kube::CustomResourceExt;
use sbd_api::GoDuration;
use serde_json::{Map, Value};

/// The schema of a resource's spec.
pub fn schema<K: CustomResourceExt>() -> Result<Value> {
    let crd = serde_json::to_value(K::crd())?;
    crd.pointer("/spec/versions/0/schema/openAPIV3Schema/properties/spec")
        .cloned()
        .context("the CRD has no spec")
}

/// `renames` holds the other spellings of the fields right under `path`.
pub fn copy(
    object: &Object,
    tree: &Tree,
    path: &str,
    schema: &Value,
    renames: &[(&str, &str)],
) -> Result<Value> {
    let value = tree.value();
    if let Some(problem) = problem(&value, schema) {
        let shown: String = value.to_string().chars().take(60).collect();
        return Err(object.error(tree, &format!("{path} is {shown}, but {problem}")));
    }
    if let Some((items, schema)) = tree.items().zip(schema.get("items")) {
        return items.iter().map(|item| copy(object, item, &format!("{path}[]"), schema, &[])).collect();
    }
    let (properties, others) = (schema.get("properties"), schema.get("additionalProperties"));
    if !tree.is_map() {
        return Ok(value);
    }
    let mut copied = Map::new();
    for (key, field) in tree.fields() {
        let ours = renames.iter().find(|it| it.0 == key).map_or(key, |it| it.1);
        let Some(schema) = properties.and_then(|it| it.get(ours)).or(others) else {
            object.warn(field, &format!("{path}.{key} has no equivalent, and is left out"));
            continue;
        };
        // Go writes an optional text that is not set as "".
        if others.is_none() && field.value() == "" {
            continue;
        }
        let value = copy(object, field, &format!("{path}.{key}"), schema, &[])?;
        if copied.insert(ours.into(), value.clone()).is_some_and(|other| other != value) {
            return Err(
                object.error(field, &format!("{path}.{ours} is also set under another name: keep one"))
            );
        }
    }
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    match required.filter_map(Value::as_str).find(|key| !copied.contains_key(*key)) {
        Some(key) => Err(object.error(tree, &format!("{path}.{key} is missing"))),
        None => Ok(copied.into()),
    }
}

fn problem(value: &Value, schema: &Value) -> Option<String> {
    let number = |key| schema.get(key).and_then(Value::as_f64);
    let is_duration = schema
        .pointer("/x-kubernetes-validations/0/rule")
        .and_then(Value::as_str)
        .is_some_and(|it| it.contains("duration("));
    if is_duration {
        return GoDuration::from(value.as_str().unwrap_or_default()).parse().err().map(Into::into);
    }
    if let Some(choices) = schema.get("enum").filter(|it| it.as_array().is_some_and(|it| !it.contains(value)))
    {
        return Some(format!("must be one of {choices}"));
    }
    match (schema.get("type")?.as_str()?, number("minimum").zip(number("maximum"))) {
        ("string", _) if !value.is_string() => Some("must be text: put it in quotes".into()),
        // Every pattern in our CRDs but the image's allows only what a name may hold.
        ("string", _) if schema.get("pattern").is_some() && number("maxLength") <= Some(253.0) => {
            crate::arguments::name(value.as_str()?).err()
        }
        ("boolean", _) if !value.is_boolean() => Some("must be true or false".into()),
        ("object", _) if !value.is_object() => Some("must be a map".into()),
        ("array", _) if !value.is_array() => Some("must be a list".into()),
        ("integer", _) if !value.is_i64() => Some("must be a whole number, without quotes".into()),
        ("integer", Some((least, most))) if !(least..=most).contains(&value.as_f64()?) => {
            Some(format!("must be from {least} to {most}"))
        }
        _ => None,
    }
}
