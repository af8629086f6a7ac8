//! Parses and formats durations in Go's syntax, such as `1m30s`, as Kubernetes resources use it.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::time::Duration;

const SYNTAX_HINT: &str =
    "must be a positive duration with a unit (ns, us, ms, s, m or h), such as 500ms, 1m30s or 24h";
const GRAMMAR: &str = r"^[+]?(([0-9]+([.][0-9]*)?|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+$";

/// A duration field of a resource. It is stored as text, so that a bad value makes only this field invalid,
/// and the rest of the resource still decodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GoDuration(pub String);

impl GoDuration {
    /// Returns the duration if it is valid and positive, and otherwise a hint for the user.
    pub fn parse(&self) -> Result<Duration, &'static str> {
        let parsed = self.0.parse::<kube::core::Duration>().ok().filter(|parsed| !parsed.is_negative());
        parsed.map(Duration::from).filter(|duration| !duration.is_zero()).ok_or(SYNTAX_HINT)
    }
}

impl From<&str> for GoDuration {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl JsonSchema for GoDuration {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let cel = format!("self.matches('{GRAMMAR}') && duration(self) > duration('0s')");
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [crate::validation::rule(&cel, SYNTAX_HINT)],
        })
    }
}

/// Formats a duration in Go's syntax, to the millisecond: `500ms`, `32.57s`, `1h5m`.
pub fn format_duration(duration: Duration) -> String {
    let millis = duration.as_millis();
    if (1..1000).contains(&millis) {
        return format!("{millis}ms");
    }
    let (hours, minutes, seconds) =
        (millis / 3_600_000, millis / 60_000 % 60, (millis % 60_000) as f64 / 1000.0);
    let part = |is_shown: bool, text: String| if is_shown { text } else { String::new() };
    part(hours > 0, format!("{hours}h"))
        + &part(minutes > 0, format!("{minutes}m"))
        + &part(seconds > 0.0 || millis == 0, format!("{seconds}s"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formatted_duration_parses_back() {
        for (millis, text) in [(500, "500ms"), (32_570, "32.57s"), (90_000, "1m30s"), (7_200_000, "2h")] {
            assert_eq!(format_duration(Duration::from_millis(millis)), text);
            assert_eq!(GoDuration::from(text).parse(), Ok(Duration::from_millis(millis)));
        }
    }

    #[test]
    fn only_a_positive_duration_with_a_unit_parses() {
        for text in ["", "60", "0", "0s", "-5s", "1d", "s", "1e400h", "99999999999999999999999h", "5 s"] {
            assert_eq!(GoDuration::from(text).parse(), Err(SYNTAX_HINT), "{text}");
        }
    }
}
