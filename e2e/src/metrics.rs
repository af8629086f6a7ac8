//! Reads values from the text of a Prometheus `/metrics` page.

use anyhow::{Context, Result};

/// Returns the sum of the samples whose line starts with `prefix`. It fails if there are none.
pub fn sum_metric(page: &str, prefix: &str) -> Result<f64> {
    let values = page
        .lines()
        .filter(|line| line.starts_with(prefix))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.reduce(|sum, value| sum + value).with_context(|| format!("there is no metric {prefix}"))
}
