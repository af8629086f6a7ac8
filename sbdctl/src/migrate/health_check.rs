//! A NodeHealthCheck, as the settings of an SBDConfig.

use super::fields;
use super::resources::Manifest;
use super::source::Object;
use super::tree::Tree;
use anyhow::{Context, Result};
use sbd_api::SBDConfig;
use serde_json::{Map, Value, json};

const ROLE: &str = "node-role.kubernetes.io/";

#[derive(Default)]
pub struct Policy {
    /// `None` is the workers.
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
        // Node Health Check's default, which is more patient than ours.
        let not_ready = |status| json!({ "type": "Ready", "status": status, "duration": "300s" });
        policy
            .automatic
            .insert("unhealthyConditions".into(), json!([not_ready("False"), not_ready("Unknown")]));
        for (key, field) in check.tree.get("spec").iter().flat_map(|spec| spec.fields()) {
            match key {
                "selector" => policy.select(check, field)?,
                "unhealthyConditions" => {
                    policy
                        .automatic
                        .insert(key.into(), copy(key, field, "automaticRemediation.unhealthyConditions")?);
                }
                "stormCooldownDuration" => {
                    drop(policy.brakes.insert("cooldown".into(), copy(key, field, "brakes.cooldown")?))
                }
                "minHealthy" | "maxUnhealthy" => policy.limit(check, key, field)?,
                "pauseRequests" if field.items().is_some_and(<[_]>::is_empty) => {}
                "pauseRequests" => policy.switch_off(check, field, "it is paused"),
                "remediationTemplate"
                    if field.text("kind").is_some_and(|it| super::TEMPLATES.contains(&it)) => {}
                "remediationTemplate" => {
                    check.warn(field, "it uses another remediator: the result fences with SBD instead")
                }
                _ => check.warn(field, &format!("spec.{key} has no equivalent, and is left out")),
            }
        }
        Ok(policy)
    }

    pub fn apply(&self, config: &mut Manifest) {
        for (key, settings) in [("automaticRemediation", &self.automatic), ("brakes", &self.brakes)] {
            if !settings.is_empty()
                && let Value::Object(ours) = config.spec.entry(key).or_insert(json!({}))
            {
                ours.extend(settings.clone());
            }
        }
    }

    fn switch_off(&mut self, check: &Object, at: &Tree, cause: &str) {
        check.warn(at, &format!("{cause}, so the result has automaticRemediation.enabled: false"));
        self.automatic.insert("enabled".into(), false.into());
    }

    fn limit(&mut self, check: &Object, key: &str, field: &Tree) -> Result<()> {
        let value = field.value();
        let percent =
            value.as_str().and_then(|it| it.strip_suffix('%')?.parse::<u8>().ok()).filter(|&it| it <= 100);
        let limit = match (key, percent, value.as_u64()) {
            (_, None, None) => {
                return Err(check.error(
                    field,
                    &format!("spec.{key} must be a count such as 2, or a percentage up to 100%"),
                ));
            }
            ("maxUnhealthy", ..) => value,
            (_, Some(percent), _) => format!("{}%", 100 - percent).into(),
            (_, None, Some(count)) => {
                let advice = format!("set brakes.maxUnhealthy to the number of nodes less {count}");
                check.warn(field, &format!("a count in spec.minHealthy has no equivalent: {advice}"));
                return Ok(());
            }
        };
        match self.brakes.insert("maxUnhealthy".into(), limit) {
            Some(_) => Err(check.error(field, "set only one of spec.minHealthy and spec.maxUnhealthy")),
            None => Ok(()),
        }
    }

    /// Where a label map cannot say the same, it selects more, so nothing may be fenced by it yet.
    fn select(&mut self, check: &Object, selector: &Tree) -> Result<()> {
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
            match (operator, key.strip_prefix(ROLE), term.get("values").and_then(Tree::items)) {
                ("In", _, Some([only])) => drop(labels.insert(key.into(), only.value())),
                ("Exists", Some("worker"), _) | ("DoesNotExist", Some("control-plane" | "master"), _) => {
                    workers = Some(term)
                }
                ("Exists", Some(_), _) => {
                    check.warn(
                        term,
                        &format!("`{key} Exists` now matches only an empty value: check your nodes' label"),
                    );
                    labels.insert(key.into(), "".into());
                }
                _ => self.switch_off(
                    check,
                    term,
                    &format!("`{key} {operator}` has no equivalent in nodeSelector"),
                ),
            }
        }
        if let Some(term) = workers.filter(|_| !labels.is_empty()) {
            self.switch_off(check, term, "nodeSelector cannot ask for both workers and labels");
        }
        self.selector = (workers.is_none() || !labels.is_empty()).then(|| labels.into());
        Ok(())
    }
}
