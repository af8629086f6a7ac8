//! Reading a Prometheus page.

use anyhow::{Context, Result};

/// The sum of a Prometheus page's samples whose line starts with `prefix`.
pub fn metric(page: &str, prefix: &str) -> Result<f64> {
    let values = page
        .lines()
        .filter(|line| line.starts_with(prefix))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.reduce(|sum, value| sum + value).with_context(|| format!("there is no metric {prefix}"))
}
