//! Converts a NodeHealthCheck to the equivalent settings of an SBDConfig.

use super::fields;
use super::input::Object;
use super::resources::{Manifest, TEMPLATES};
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
    pub fn of(check: &Object) -> Result<Self> {
        let (mut policy, schema) = (Self::default(), fields::schema::<SBDConfig>()?);
        let copy = |key: &str, field, ours: &str| {
            let schema = schema.pointer(&format!("/properties/{}", ours.replace('.', "/properties/")));
            fields::copy(check, field, &format!("spec.{key}"), schema.context("the CRD has changed")?, &[])
        };
        // Node Health Check's default, which waits longer than ours.
        let not_ready = |status| json!({ "type": "Ready", "status": status, "duration": "300s" });
        let conditions = json!([not_ready("False"), not_ready("Unknown")]);
        policy.automatic.insert("unhealthyConditions".into(), conditions);
        for (key, field) in check.tree.get("spec").iter().flat_map(|spec| spec.fields()) {
            match key {
                "selector" => policy.convert_selector(check, field)?,
                "unhealthyConditions" => {
                    let conditions = copy(key, field, "automaticRemediation.unhealthyConditions")?;
                    policy.automatic.insert(key.into(), conditions);
                }
                "stormCooldownDuration" => {
                    drop(policy.brakes.insert("cooldown".into(), copy(key, field, "brakes.cooldown")?))
                }
                "minHealthy" | "maxUnhealthy" => policy.convert_limit(check, key, field)?,
                "pauseRequests" if field.items().is_some_and(<[_]>::is_empty) => {}
                "pauseRequests" => policy.disable(check, field, "it is paused"),
                "remediationTemplate" if field.text("kind").is_some_and(|kind| TEMPLATES.contains(&kind)) => {
                }
                "remediationTemplate" => {
                    check.warn(field, "it uses another remediator: the result fences with SBD instead")
                }
                _ => check.warn(field, &format!("spec.{key} has no equivalent, and is left out")),
            }
        }
        Ok(policy)
    }

    /// Adds `automaticRemediation` and `brakes` to `config`. The caller sets the selector.
    pub fn apply(&self, config: &mut Manifest) {
        for (key, settings) in [("automaticRemediation", &self.automatic), ("brakes", &self.brakes)] {
            if !settings.is_empty()
                && let Value::Object(ours) = config.spec.entry(key).or_insert(json!({}))
            {
                ours.extend(settings.clone());
            }
        }
    }

    /// Turns automatic remediation off in the result, and warns why.
    fn disable(&mut self, check: &Object, at: &Tree, cause: &str) {
        check.warn(at, &format!("{cause}, so the result has automaticRemediation.enabled: false"));
        self.automatic.insert("enabled".into(), false.into());
    }

    /// Converts `minHealthy` or `maxUnhealthy` to `brakes.maxUnhealthy`.
    fn convert_limit(&mut self, check: &Object, key: &str, field: &Tree) -> Result<()> {
        let value = field.value();
        let percent = value.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u8>().ok());
        let limit = match (key, percent.filter(|&percent| percent <= 100), value.as_u64()) {
            (_, None, None) => {
                let problem = format!("spec.{key} must be a count such as 2, or a percentage up to 100%");
                return Err(check.error(field, &problem));
            }
            ("maxUnhealthy", ..) => value,
            (_, Some(percent), _) => format!("{}%", 100 - percent).into(),
            (_, None, Some(count)) => {
                let advice = format!("set brakes.maxUnhealthy to the number of nodes minus {count}");
                check.warn(field, &format!("a count in spec.minHealthy has no equivalent: {advice}"));
                return Ok(());
            }
        };
        match self.brakes.insert("maxUnhealthy".into(), limit) {
            Some(_) => Err(check.error(field, "set only one of spec.minHealthy and spec.maxUnhealthy")),
            None => Ok(()),
        }
    }

    /// Converts a label selector to a map of labels. If a map cannot express it, the result selects more
    /// nodes, so automatic remediation is turned off.
    fn convert_selector(&mut self, check: &Object, selector: &Tree) -> Result<()> {
        let text = json!({ "type": "string" });
        let term = json!({ "type": "object", "required": ["key", "operator"], "properties": {
            "key": text, "operator": text, "values": { "type": "array", "items": text },
        } });
        let schema = json!({ "type": "object", "properties": {
            "matchLabels": { "type": "object", "additionalProperties": text },
            "matchExpressions": { "type": "array", "items": term },
        } });
        let copied = fields::copy(check, selector, "spec.selector", &schema, &[])?;
        let mut labels = copied.get("matchLabels").and_then(Value::as_object).cloned().unwrap_or_default();
        let mut workers = None;
        for term in selector.get("matchExpressions").and_then(Tree::items).unwrap_or_default() {
            let (key, operator) =
                (term.text("key").unwrap_or_default(), term.text("operator").unwrap_or_default());
            match (operator, key.strip_prefix(ROLE_PREFIX), term.get("values").and_then(Tree::items)) {
                ("In", _, Some([only])) => drop(labels.insert(key.into(), only.value())),
                ("Exists", Some("worker"), _) | ("DoesNotExist", Some("control-plane" | "master"), _) => {
                    workers = Some(term)
                }
                ("Exists", Some(_), _) => {
                    check.warn(
                        term,
                        &format!(
                            "`{key} Exists` now matches only an empty value: check the label on your nodes"
                        ),
                    );
                    labels.insert(key.into(), "".into());
                }
                _ => self.disable(
                    check,
                    term,
                    &format!("`{key} {operator}` has no equivalent in nodeSelector"),
                ),
            }
        }
        if let Some(term) = workers.filter(|_| !labels.is_empty()) {
            self.disable(check, term, "nodeSelector cannot ask for both workers and labels");
        }
        self.selector = (workers.is_none() || !labels.is_empty()).then(|| labels.into());
        Ok(())
    }
}
