//! The field reference, as Markdown.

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
        let schema = crd.spec.versions.first().and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref());
        let Some(schema) = schema else { continue };
        page += &format!(
            "\n## {}\n\n{}\n\n",
            crd.spec.names.kind,
            schema.description.as_deref().unwrap_or_default()
        );
        page += "| Field | Type | Default | Meaning |\n|---|---|---|---|\n";
        rows("", schema, &mut page);
    }
    page
}

fn rows(prefix: &str, schema: &JSONSchemaProps, page: &mut String) {
    for (name, field) in schema.properties.iter().flatten() {
        // A template's spec is a remediation's, and conditions are Kubernetes' own.
        let is_leaf = name == "conditions" || prefix == "spec.template.";
        if !prefix.is_empty() {
            let is_spec = prefix.starts_with("spec");
            let default = field.default.as_ref().map(|it| &it.0).filter(|it| is_spec && !it.is_object());
            let default = default.map(|it| format!("`{}`", it.as_str().map_or(it.to_string(), Into::into)));
            let meaning = field.description.as_deref().unwrap_or_default().replace('\n', " ");
            *page += &format!(
                "| `{prefix}{name}` | {} | {} | {meaning} |\n",
                kind(field),
                default.unwrap_or_default()
            );
        }
        match &field.items {
            _ if is_leaf => {}
            Some(JSONSchemaPropsOrArray::Schema(item)) => rows(&format!("{prefix}{name}[]."), item, page),
            _ => match &field.additional_properties {
                Some(JSONSchemaPropsOrBool::Schema(value)) => {
                    rows(&format!("{prefix}{name}.*."), value, page)
                }
                _ => rows(&format!("{prefix}{name}."), field, page),
            },
        }
    }
}

fn kind(field: &JSONSchemaProps) -> String {
    let is_duration = field.x_kubernetes_validations.iter().flatten().any(|it| it.rule.contains("duration("));
    match (&field.enum_, field.minimum.zip(field.maximum), field.type_.as_deref()) {
        (Some(values), ..) => values
            .iter()
            .filter_map(|it| Some(format!("`{}`", it.0.as_str()?)))
            .collect::<Vec<_>>()
            .join(", "),
        (_, Some((min, max)), _) => format!("{min} to {max}"),
        _ if field.x_kubernetes_preserve_unknown_fields == Some(true) => "any".into(),
        _ if is_duration => "duration".into(),
        _ if field.format.as_deref() == Some("date-time") => "time".into(),
        (.., kind) => kind.unwrap_or("integer or string").into(),
    }
}
