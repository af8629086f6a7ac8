//! Converts a NodeHealthCheck to the equivalent settings of an SBDConfig.

use super::fields;
use super::input::Object;
use super::resources::{Manifest, TEMPLATE_KINDS};
use super::yaml_tree::Tree;
use anyhow::{Context, Result};
use sbd_api::SBDConfig;
use serde_json::{Map, Value, json};

const ROLE_PREFIX: &str = "node-role.kubernetes.io/";

/// The `nodeSelector`, `automaticRemediation` and `brakes` that a NodeHealthCheck converts to.
#[derive(Default)]
pub struct Policy {
    /// The `nodeSelector`. `None` selects the worker nodes.
    pub selector: Option<Value>,
    automatic: Map<String, Value>,
    brakes: Map<String, Value>,
}

impl Policy {
    pub fn convert(check: &Object) -> Result<Self> {
        let (mut policy, schema) = (Self::default(), fields::spec_schema::<SBDConfig>()?);
        // Copies the field `key` of the check, and validates it as the field `config_path` of an SBDConfig.
        let copy = |key: &str, field, config_path: &str| {
            let schema = schema.pointer(&format!("/properties/{}", config_path.replace('.', "/properties/")));
            fields::copy(check, field, &format!("spec.{key}"), schema.context("the CRD has changed")?)
        };
        // Node Health Check's default, which waits longer than ours.
        let not_ready = |status| json!({ "type": "Ready", "status": status, "duration": "300s" });
        let conditions = json!([not_ready("False"), not_ready("Unknown")]);
        policy.automatic.insert("unhealthyConditions".into(), conditions);
        for (key, field) in check.yaml.get("spec").iter().flat_map(|spec| spec.fields()) {
            match key {
                "selector" => policy.convert_selector(check, field)?,
                "unhealthyConditions" => {
                    let conditions = copy(key, field, "automaticRemediation.unhealthyConditions")?;
                    policy.automatic.insert(key.into(), conditions);
                }
                "stormCooldownDuration" => {
                    policy.brakes.insert("cooldown".into(), copy(key, field, "brakes.cooldown")?);
                }
                "minHealthy" | "maxUnhealthy" => policy.convert_limit(check, key, field)?,
                "pauseRequests" if field.items().is_some_and(<[_]>::is_empty) => {}
                "pauseRequests" => policy.disable(check, field, "it is paused"),
                "remediationTemplate"
                    if field.get_str("kind").is_some_and(|kind| TEMPLATE_KINDS.contains(&kind)) => {}
                "remediationTemplate" => {
                    check.warn_at(field, "it uses another remediator: the result fences with SBD instead")
                }
                _ => check.warn_at(field, &format!("spec.{key} has no equivalent, and is left out")),
            }
        }
        Ok(policy)
    }

    /// Adds `automaticRemediation` and `brakes` to `config`. The caller sets the selector.
    pub fn apply(&self, config: &mut Manifest) {
        for (key, settings) in [("automaticRemediation", &self.automatic), ("brakes", &self.brakes)] {
            if !settings.is_empty()
                && let Value::Object(section) = config.spec.entry(key).or_insert(json!({}))
            {
                section.extend(settings.clone());
            }
        }
    }

    /// Turns automatic remediation off in the result, and warns why.
    fn disable(&mut self, check: &Object, field: &Tree, cause: &str) {
        check.warn_at(field, &format!("{cause}, so the result has automaticRemediation.enabled: false"));
        self.automatic.insert("enabled".into(), false.into());
    }

    /// Converts `minHealthy` or `maxUnhealthy` to `brakes.maxUnhealthy`.
    fn convert_limit(&mut self, check: &Object, key: &str, field: &Tree) -> Result<()> {
        let value = field.to_json();
        let percent = value.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u8>().ok());
        let limit = match (key, percent.filter(|&percent| percent <= 100), value.as_u64()) {
            (_, None, None) => {
                let problem = format!("spec.{key} must be a count such as 2, or a percentage up to 100%");
                return Err(check.error_at(field, &problem));
            }
            ("maxUnhealthy", ..) => value,
            // The last two cases are for `minHealthy`.
            (_, Some(percent), _) => format!("{}%", 100 - percent).into(),
            (_, None, Some(count)) => {
                let advice = format!("set brakes.maxUnhealthy to the number of nodes minus {count}");
                check.warn_at(field, &format!("a count in spec.minHealthy has no equivalent: {advice}"));
                return Ok(());
            }
        };
        match self.brakes.insert("maxUnhealthy".into(), limit) {
            Some(_) => Err(check.error_at(field, "set only one of spec.minHealthy and spec.maxUnhealthy")),
            None => Ok(()),
        }
    }

    /// Converts a label selector to a map of labels. If a map cannot express it, the result selects more
    /// nodes, so automatic remediation is turned off.
    fn convert_selector(&mut self, check: &Object, selector: &Tree) -> Result<()> {
        let string = json!({ "type": "string" });
        let expression = json!({ "type": "object", "required": ["key", "operator"], "properties": {
            "key": string, "operator": string, "values": { "type": "array", "items": string },
        } });
        let schema = json!({ "type": "object", "properties": {
            "matchLabels": { "type": "object", "additionalProperties": string },
            "matchExpressions": { "type": "array", "items": expression },
        } });
        let copied = fields::copy(check, selector, "spec.selector", &schema)?;
        let mut labels = copied.get("matchLabels").and_then(Value::as_object).cloned().unwrap_or_default();
        // This is the expression that asks for worker nodes. They are selected by having no nodeSelector.
        let mut workers_term = None;
        for term in selector.get("matchExpressions").and_then(Tree::items).unwrap_or_default() {
            let (key, operator) =
                (term.get_str("key").unwrap_or_default(), term.get_str("operator").unwrap_or_default());
            match (operator, key.strip_prefix(ROLE_PREFIX), term.get("values").and_then(Tree::items)) {
                ("In", _, Some([only])) => drop(labels.insert(key.into(), only.to_json())),
                ("Exists", Some("worker"), _) | ("DoesNotExist", Some("control-plane" | "master"), _) => {
                    workers_term = Some(term)
                }
                ("Exists", Some(_), _) => {
                    let change = format!("`{key} Exists` now matches only an empty value");
                    check.warn_at(term, &format!("{change}: check the label on your nodes"));
                    labels.insert(key.into(), "".into());
                }
                _ => {
                    let cause = format!("`{key} {operator}` has no equivalent in nodeSelector");
                    self.disable(check, term, &cause);
                }
            }
        }
        if let Some(term) = workers_term.filter(|_| !labels.is_empty()) {
            self.disable(check, term, "nodeSelector cannot ask for both workers and labels");
        }
        self.selector = (workers_term.is_none() || !labels.is_empty()).then(|| labels.into());
        Ok(())
    }
}
