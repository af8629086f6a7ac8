//! Counts API requests, with the API server's own metrics.

use std::collections::BTreeMap;

use anyhow::Result;
use sbd_e2e::product::NAMESPACE;
use serde_json::{Value, json};

use super::SimulatedCluster;

impl SimulatedCluster {
    pub fn agent_request_count(&self) -> Result<f64> {
        // The prefix has no closing quote, so it matches both the product's FlowSchema and the one below.
        let prefix = r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="sbd-agent"#;
        sbd_e2e::sum_metric(&self.api.get_text("/metrics")?, prefix)
    }

    /// Counts the requests of all clients so far, by verb and resource.
    pub fn request_counts(&self) -> Result<BTreeMap<String, f64>> {
        let mut counts = BTreeMap::new();
        for line in self.api.get_text("/metrics")?.lines() {
            let Some((labels, count)) =
                line.strip_prefix("apiserver_request_total{").and_then(|rest| rest.split_once("} "))
            else {
                continue;
            };
            let label = |name: &str| {
                let value = labels.split(',').find_map(|label| label.strip_prefix(name)?.strip_prefix('='));
                value.unwrap_or_default().trim_matches('"')
            };
            let kind = format!("{} {}/{}", label("verb"), label("resource"), label("subresource"));
            *counts.entry(kind.trim_end_matches('/').to_owned()).or_default() += count.parse::<f64>()?;
        }
        Ok(counts)
    }
}

/// Returns a FlowSchema for the agents' requests that the product's own FlowSchema does not match. It gives
/// them the priority of any ServiceAccount, and exists only so that they are counted separately.
pub fn flow_schema() -> Value {
    let subject =
        json!({"kind": "ServiceAccount", "serviceAccount": {"name": "sbd-agent", "namespace": NAMESPACE}});
    let rule = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": "sbd-agents"}, "spec": {
        "priorityLevelConfiguration": {"name": "workload-low"},
        "matchingPrecedence": 8000,
        "distinguisherMethod": {"type": "ByUser"},
        "rules": [{"subjects": [subject], "resourceRules": [rule]}],
    }})
}
