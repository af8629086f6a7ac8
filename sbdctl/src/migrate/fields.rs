//! Copies the input's fields that our CRDs have, and validates each against the CRD's schema.

use super::input::Object;
use super::yaml_tree::Tree;
use anyhow::{Context, Result};
use kube::CustomResourceExt;
use sbd_api::GoDuration;
use serde_json::{Map, Value};

pub const NO_RENAMES: &[(&str, &str)] = &[];

/// Returns the OpenAPI schema of the spec of `K`.
pub fn spec_schema<K: CustomResourceExt>() -> Result<Value> {
    let crd = serde_json::to_value(K::crd())?;
    let spec = crd.pointer("/spec/versions/0/schema/openAPIV3Schema/properties/spec");
    spec.cloned().context("the CRD has no spec")
}

/// Converts `tree`, which is a part of `object`, to JSON that fits `schema`. An invalid value is an error,
/// and an unknown field is left out with a warning. Messages call the part `path`, such as `spec.selector`.
pub fn copy(object: &Object, tree: &Tree, path: &str, schema: &Value) -> Result<Value> {
    copy_and_rename(object, tree, path, schema, NO_RENAMES)
}

/// Works like [`copy`], and also renames the fields directly under `tree`, by pairs of (old, new) names.
pub fn copy_and_rename(
    object: &Object,
    tree: &Tree,
    path: &str,
    schema: &Value,
    renames: &[(&str, &str)],
) -> Result<Value> {
    let value = tree.to_json();
    if let Some(problem) = violation(&value, schema) {
        let shown: String = value.to_string().chars().take(60).collect();
        return Err(object.error_at(tree, &format!("{path} is {shown}, but {problem}")));
    }
    if let Some((items, schema)) = tree.items().zip(schema.get("items")) {
        return items.iter().map(|item| copy(object, item, &format!("{path}[]"), schema)).collect();
    }
    // The schema of a struct lists its fields. That of a free map, such as labels, has one for all values.
    let (properties, map_values) = (schema.get("properties"), schema.get("additionalProperties"));
    if !tree.is_map() {
        return Ok(value);
    }
    let mut copied = Map::new();
    for (key, field) in tree.fields() {
        let new_key = renames.iter().find(|(old, _)| *old == key).map_or(key, |(_, new)| new);
        let Some(schema) = properties.and_then(|known| known.get(new_key)).or(map_values) else {
            object.warn_at(field, &format!("{path}.{key} has no equivalent, and is left out"));
            continue;
        };
        // Go programs write an optional string that is not set as "".
        if map_values.is_none() && field.to_json() == "" {
            continue;
        }
        let value = copy(object, field, &format!("{path}.{key}"), schema)?;
        if copied.insert(new_key.into(), value.clone()).is_some_and(|other| other != value) {
            return Err(object.error_at(field, &format!("{path}.{new_key} is set under two names: keep one")));
        }
    }
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    match required.filter_map(Value::as_str).find(|key| !copied.contains_key(*key)) {
        Some(key) => Err(object.error_at(tree, &format!("{path}.{key} is missing"))),
        None => Ok(copied.into()),
    }
}

/// Returns the rule of `schema` that `value` breaks, if any. It does not look inside maps and lists.
fn violation(value: &Value, schema: &Value) -> Option<String> {
    let number = |key| schema.get(key).and_then(Value::as_f64);
    let rule = schema.pointer("/x-kubernetes-validations/0/rule").and_then(Value::as_str);
    // The only CEL rule that is checked here is the one on durations.
    if rule.is_some_and(|rule| rule.contains("duration(")) {
        return GoDuration::from(value.as_str().unwrap_or_default()).parse().err().map(Into::into);
    }
    let excludes_value = |choices: &&Value| choices.as_array().is_some_and(|list| !list.contains(value));
    if let Some(choices) = schema.get("enum").filter(excludes_value) {
        return Some(format!("must be one of {choices}"));
    }
    match (schema.get("type")?.as_str()?, number("minimum").zip(number("maximum"))) {
        ("string", _) if !value.is_string() => Some("must be text: put it in quotes".into()),
        // Patterns are not evaluated. A field with one, and up to 253 characters, is checked as a name.
        ("string", _) if schema.get("pattern").is_some() && number("maxLength") <= Some(253.0) => {
            crate::parse::name(value.as_str()?).err().map(|rule| rule.to_string())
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
