//! Decides which nodes an SBDConfig selects, from `nodeSelector` and `nodeSelectorExpressions`.
//!
//! The first release does not know the expressions, and its CRD drops them. A config would then select the
//! nodes that its expressions leave out. So a config with expressions must also have the key
//! [`NEEDS_EXPRESSIONS`] in its `nodeSelector`. No node has that label, so the first release selects none.

use super::{InvalidConfig, SBDConfigSpec};
use crate::names::NEEDS_EXPRESSIONS;
use crate::validation::rule;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A requirement on one label of a node, as in the matchExpressions of a Kubernetes label selector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "values must be set for the operators In and NotIn, and left out for Exists and DoesNotExist"
)]))]
#[non_exhaustive]
pub struct LabelExpression {
    /// The key of the label.
    #[schemars(length(max = 317), pattern(crate::validation::LABEL_KEY))]
    pub key: String,

    /// How the label is compared. NotIn also matches a node that does not have the label.
    pub operator: LabelOperator,

    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 1000),
        inner(length(max = 63), pattern(r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$"))
    )]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelExpression {
    pub fn new(key: impl Into<String>, operator: LabelOperator, values: Vec<String>) -> Self {
        Self { key: key.into(), operator, values }
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            LabelOperator::In => is_listed,
            LabelOperator::NotIn => !is_listed,
            LabelOperator::Exists => value.is_some(),
            LabelOperator::DoesNotExist => value.is_none(),
        }
    }

    fn has_fitting_values(&self) -> bool {
        matches!(self.operator, LabelOperator::In | LabelOperator::NotIn) != self.values.is_empty()
    }
}

impl SBDConfigSpec {
    /// Whether this config selects a node with these labels.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_linux = labels.get("kubernetes.io/os").is_none_or(|os| os == "linux");
        let has_labels = match &self.node_selector {
            Some(selector) => {
                selector.iter().all(|(key, value)| key == NEEDS_EXPRESSIONS || labels.get(key) == Some(value))
            }
            None => {
                labels.contains_key("node-role.kubernetes.io/worker")
                    || !(labels.contains_key("node-role.kubernetes.io/control-plane")
                        || labels.contains_key("node-role.kubernetes.io/master"))
            }
        };
        is_linux
            && has_labels
            && self.node_selector_expressions.iter().all(|expression| expression.matches(labels))
            && self.validate_selector().is_ok()
    }

    /// Repeats the CRD's rules on the expressions, and notices if an older CRD has dropped them.
    pub(super) fn validate_selector(&self) -> Result<(), InvalidConfig> {
        let expressions = &self.node_selector_expressions;
        let is_marked = self.node_selector.as_ref().is_some_and(|map| map.contains_key(NEEDS_EXPRESSIONS));
        let problem = if is_marked && expressions.is_empty() {
            format!(
                "is missing, although nodeSelector has {NEEDS_EXPRESSIONS}. An older CRD drops the field: apply the CRDs of this release, and then this SBDConfig again"
            )
        } else if !is_marked && !expressions.is_empty() {
            format!("needs the entry `{NEEDS_EXPRESSIONS}: \"true\"` in nodeSelector")
        } else if let Some(wrong) = expressions.iter().find(|expression| !expression.has_fitting_values()) {
            format!("must give values for {} if its operator is In or NotIn, and none otherwise", wrong.key)
        } else {
            return Ok(());
        };
        Err(InvalidConfig { field: "nodeSelectorExpressions", problem })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn spec(labels: Value, expressions: Value) -> SBDConfigSpec {
        let spec = json!({"diskless": true, "nodeSelector": labels, "nodeSelectorExpressions": expressions});
        serde_json::from_value(spec).unwrap()
    }

    fn selects(spec: &SBDConfigSpec, labels: Value) -> bool {
        spec.selects(&serde_json::from_value(labels).unwrap())
    }

    #[test]
    fn each_operator_means_what_it_means_in_kubernetes() {
        for (operator, values, expected) in [
            ("In", json!(["a", "c"]), [true, false, false]),
            ("NotIn", json!(["a", "c"]), [false, true, true]),
            ("Exists", json!([]), [true, true, false]),
            ("DoesNotExist", json!([]), [false, false, true]),
        ] {
            let expression = json!({"key": "rack", "operator": operator, "values": values});
            let spec = spec(json!({NEEDS_EXPRESSIONS: "true"}), json!([expression]));
            let nodes = [json!({"rack": "a"}), json!({"rack": "b"}), json!({})];
            assert_eq!(nodes.map(|labels| selects(&spec, labels)), expected, "{operator}");
        }
    }

    #[test]
    fn a_node_must_match_every_label_and_every_expression() {
        let expressions =
            json!([{"key": "a", "operator": "Exists"}, {"key": "b", "operator": "DoesNotExist"}]);
        let spec = spec(json!({NEEDS_EXPRESSIONS: "true", "rack": "4"}), expressions);
        assert!(selects(&spec, json!({"rack": "4", "a": ""})));
        assert!(!selects(&spec, json!({"a": ""})));
        assert!(!selects(&spec, json!({"rack": "4", "a": "", "b": ""})));
        assert!(!selects(&spec, json!({"rack": "4", "a": "", "kubernetes.io/os": "windows"})));
    }

    #[test]
    fn a_selector_that_got_past_the_crd_is_refused_by_name_and_selects_no_node() {
        let marked = json!({NEEDS_EXPRESSIONS: "true"});
        for (spec, hint) in [
            (spec(marked.clone(), json!([])), "apply the CRDs"),
            (spec(json!({}), json!([{"key": "a", "operator": "DoesNotExist"}])), "needs the entry"),
            (spec(marked, json!([{"key": "a", "operator": "NotIn"}])), "must give values for a"),
        ] {
            let error = spec.effective().unwrap_err().to_string();
            assert!(error.starts_with("spec.nodeSelectorExpressions") && error.contains(hint), "{error}");
            assert!(!selects(&spec, json!({})));
        }
    }
}
