//! Counts the agents' API requests, with the API server's flow control metrics.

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
