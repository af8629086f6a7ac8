//! Finds the names in `config`: the CRDs' fields, the installed objects, the chart's values and the alerts.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use sbd_e2e::paths;
use serde_json::Value;

use crate::Names;

pub fn find() -> Result<Names> {
    let (config, mut names) = (paths::repository().join("config"), Names::new());
    let output =
        Command::new(paths::tool("kubectl")?).arg("kustomize").arg(config.join("default")).output()?;
    ensure!(output.status.success(), "kustomize failed: {}", String::from_utf8_lossy(&output.stderr));
    let objects: Vec<Value> = serde_saphyr::from_str_multiple(&String::from_utf8(output.stdout)?)?;
    for object in objects {
        let line = format!("object {}/{}", text(&object["kind"]), text(&object["metadata"]["name"]));
        names.extend(entries(&object["metadata"]["labels"]).map(|(key, _)| format!("{line} label {key}")));
        names.insert(line);
        if object["kind"] == "CustomResourceDefinition" {
            collect_crd(&object["spec"], &mut names);
        }
    }

    let schema = fs::read_to_string(config.join("chart/values.schema.json"))?;
    let schema: Value = serde_json::from_str(&schema)?;
    collect_schema("chart ", &schema, &schema, &mut names);

    let alerts = fs::read_to_string(config.join("monitoring/alerts.yaml"))?;
    let alerts = alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    names.extend(alerts.map(|alert| format!("alert {alert}")));
    Ok(names)
}

fn collect_crd(spec: &Value, names: &mut Names) {
    let kind = text(&spec["names"]["kind"]);
    for alias in items(&spec["names"]["shortNames"]).chain(items(&spec["names"]["categories"])) {
        names.insert(format!("crd {kind} alias {}", text(alias)));
    }
    for version in items(&spec["versions"]) {
        let schema = &version["schema"]["openAPIV3Schema"];
        collect_schema(&format!("crd {kind}/{} ", text(&version["name"])), schema, schema, names);
    }
}

/// Adds the path of each field under `schema`, and each value of an enum. A `$ref` starts at `root`.
fn collect_schema(path: &str, schema: &Value, root: &Value, names: &mut Names) {
    for (field, inner) in entries(&schema["properties"]) {
        let path = format!("{path}.{field}");
        collect_schema(&path, inner, root, names);
        names.insert(path);
    }
    let values = items(&schema["enum"]).map(text).filter(|value| !value.is_empty());
    names.extend(values.map(|value| format!("{path} value {value}")));
    for (keyword, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[keyword].is_object() {
            collect_schema(&format!("{path}{step}"), &schema[keyword], root, names);
        }
    }
    let referenced =
        schema["$ref"].as_str().and_then(|pointer| root.pointer(pointer.trim_start_matches('#')));
    let alternatives = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|keyword| items(&schema[keyword]));
    for inner in alternatives.chain(referenced) {
        collect_schema(path, inner, root, names);
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
