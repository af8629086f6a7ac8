//! Replaces the crate `jsonpath-rust`, which kube depends on, with the part of it that kube needs.
//!
//! kube uses JSONPath only for a kubeconfig with the old auth provider `gcp`, to find a token in a command's
//! output. Such a path only names fields, like `$.credential.access_token`. The real crate also has filters with
//! regular expressions, and every agent would lock more than 1 MiB of their code and tables in memory.

use serde_json::Value;

/// The method of the real crate's trait that kube calls.
pub trait JsonPath {
    /// Returns the value at `path`, if there is one. Fails unless the path only names fields.
    fn query(&self, path: &str) -> Result<Vec<&Value>, &'static str>;
}

impl JsonPath for Value {
    fn query(&self, path: &str) -> Result<Vec<&Value>, &'static str> {
        let is_name = |name: &str| !name.is_empty() && !name.contains(['[', '*']);
        let names = path.strip_prefix("$.").filter(|names| names.split('.').all(is_name));
        let names = names.ok_or("only the names of fields are supported, as in $.credential.access_token")?;
        Ok(names.split('.').try_fold(self, |value, name| value.get(name)).into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_path_of_names_finds_its_field_or_nothing() {
        let output = json!({"credential": {"access_token": "a"}});
        assert_eq!(output.query("$.credential.access_token"), Ok(vec![&json!("a")]));
        assert_eq!(output.query("$.credential.access_token.more"), Ok(vec![]));
    }

    #[test]
    fn any_other_path_is_refused() {
        for path in ["", "$", "$.", "$..a", "$.a[0]", "$.*", "$.a[?(@.b)]"] {
            assert!(json!({"a": [1]}).query(path).is_err(), "{path}");
        }
    }
}
