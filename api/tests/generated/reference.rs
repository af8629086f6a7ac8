//! Renders the CRDs as the Markdown tables of docs/reference.md.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};

pub fn page(crds: &[CustomResourceDefinition]) -> String {
    let mut page = String::from(
        "# Field reference\n\n\
         The API version is `storage-based-remediation.medik8s.io/v1alpha1`. `kubectl explain` shows the same text.\n\
         Durations are written as in Go: `500ms`, `1m30s`, `1.5s`.\n",
    );
    for crd in crds {
        let schema = crd
            .spec
            .versions
            .first()
            .and_then(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref());
        let Some(schema) = schema else { continue };
        page += &format!(
            "\n## {}\n\n{}\n\n",
            crd.spec.names.kind,
            schema.description.as_deref().unwrap_or_default()
        );
        page += "| Field | Type | Default | Meaning |\n|---|---|---|---|\n";
        append_rows("", schema, &mut page);
    }
    page
}

/// Appends a table row for each field under `schema`, at any depth.
fn append_rows(prefix: &str, schema: &JSONSchemaProps, page: &mut String) {
    for (name, field) in schema.properties.iter().flatten() {
        // A template's spec is listed under the remediation, and Kubernetes documents conditions.
        let is_leaf = name == "conditions" || prefix == "spec.template.";
        if !prefix.is_empty() {
            let is_spec = prefix.starts_with("spec");
            let default =
                field.default.as_ref().map(|json| &json.0).filter(|value| is_spec && !value.is_object());
            let default =
                default.map(|value| format!("`{}`", value.as_str().map_or(value.to_string(), Into::into)));
            let meaning = field.description.as_deref().unwrap_or_default().replace('\n', " ");
            *page += &format!(
                "| `{prefix}{name}` | {} | {} | {meaning} |\n",
                type_name(field),
                default.unwrap_or_default()
            );
        }
        if is_leaf {
            continue;
        }
        if let Some(JSONSchemaPropsOrArray::Schema(item)) = &field.items {
            append_rows(&format!("{prefix}{name}[]."), item, page);
        } else if let Some(JSONSchemaPropsOrBool::Schema(value)) = &field.additional_properties {
            append_rows(&format!("{prefix}{name}.*."), value, page);
        } else {
            append_rows(&format!("{prefix}{name}."), field, page);
        }
    }
}

/// Returns the text of a field's Type column.
fn type_name(field: &JSONSchemaProps) -> String {
    let is_duration = field
        .x_kubernetes_validations
        .iter()
        .flatten()
        .any(|validation| validation.rule.contains("duration("));
    if let Some(values) = &field.enum_ {
        let quoted: Vec<_> =
            values.iter().filter_map(|json| Some(format!("`{}`", json.0.as_str()?))).collect();
        quoted.join(", ")
    } else if let Some((min, max)) = field.minimum.zip(field.maximum) {
        format!("{min} to {max}")
    } else if field.x_kubernetes_preserve_unknown_fields == Some(true) {
        "any".into()
    } else if is_duration {
        "duration".into()
    } else if field.format.as_deref() == Some("date-time") {
        "time".into()
    } else {
        field.type_.as_deref().unwrap_or("integer or string").into()
    }
}
