//! An entry of `spec.degradeMarks`: a field of another resource that is set when a node is degraded.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    /// The API group of the resource to change. The API server's preferred version is used.
    #[schemars(length(max = 253), pattern(crate::validation::DNS_SUBDOMAIN))]
    pub group: String,

    /// The kind of the resource.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,

    /// The namespace of the resource, if it has one. {node} is replaced by the node's name.
    #[schemars(length(min = 1, max = 253))]
    pub namespace: Option<String>,

    /// The name of the resource. {node} is replaced by the node's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,

    /// The field to set, such as spec.state or status.fenced.
    #[schemars(length(max = 253), pattern(r"^(spec|status)(\.[A-Za-z0-9_-]+)+$"))]
    pub field: String,

    /// The value to set. It can be any JSON value.
    #[schemars(schema_with = "any_json_schema")]
    pub value: serde_json::Value,
}

fn any_json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}
