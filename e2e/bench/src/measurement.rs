//! A measurement with its samples and its target, and the table that shows all the measurements.

use serde::{Deserialize, Serialize};

/// One row of the table.
#[derive(Debug, Serialize, Deserialize)]
pub struct Measurement {
    what: String,
    unit: String,
    /// Sorted in ascending order.
    samples: Vec<f64>,
    target: Option<f64>,
    more_is_better: bool,
}

impl Measurement {
    /// Creates a measurement with no target, and prints it to standard error as progress.
    pub fn new(what: impl Into<String>, unit: &str, samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples: Vec<_> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        let measurement =
            Self { what: what.into(), unit: unit.into(), samples, target: None, more_is_better: false };
        let [least, most] = [measurement.samples.first(), measurement.samples.last()]
            .map(|sample| measurement.format_value(sample.copied()));
        eprintln!(
            "  {}: {}, from {least} to {most}",
            measurement.what,
            measurement.format_value(measurement.median())
        );
        measurement
    }

    /// Sets the target, if there is one, as an upper limit.
    pub fn at_most(self, target: impl Into<Option<f64>>) -> Self {
        Self { target: target.into(), ..self }
    }

    /// Sets the target as a lower limit.
    pub fn at_least(self, target: f64) -> Self {
        Self { target: Some(target), more_is_better: true, ..self }
    }

    pub fn median(&self) -> Option<f64> {
        let count = self.samples.len();
        Some(self.samples.get(count / 2)?.midpoint(self.samples[(count - 1) / 2]))
    }

    fn worst(&self) -> Option<f64> {
        if self.more_is_better { self.samples.first() } else { self.samples.last() }.copied()
    }

    /// Formats a value with its unit, to three significant digits or as a whole number.
    fn format_value(&self, value: Option<f64>) -> String {
        let Some(value) = value else { return "none".into() };
        // A value gets one decimal for each of these limits that it is below.
        let decimals = [100.0, 10.0, 1.0]
            .into_iter()
            .filter(|limit| value.abs() < *limit && value.fract() != 0.0)
            .count();
        format!("{value:.decimals$} {}", self.unit).trim_end().into()
    }

    /// Says whether the target is met. It is met only if the worst sample meets it.
    fn verdict(&self) -> String {
        let Some(target) = self.target else { return String::new() };
        let is_met = self
            .worst()
            .is_some_and(|worst| if self.more_is_better { worst >= target } else { worst <= target });
        let sign = if self.more_is_better { "≥" } else { "≤" };
        format!("{sign} {}: {}", self.format_value(self.target), if is_met { "met" } else { "MISSED" })
    }
}

/// Formats the measurements as a Markdown table.
pub fn table(measurements: &[Measurement]) -> String {
    let head = ["Measure", "Median", "Worst", "Samples", "Target"].map(String::from);
    let row = |measurement: &Measurement| {
        [
            measurement.what.clone(),
            measurement.format_value(measurement.median()),
            measurement.format_value(measurement.worst()),
            measurement.samples.len().to_string(),
            measurement.verdict(),
        ]
    };
    let mut rows: Vec<_> = [head].into_iter().chain(measurements.iter().map(row)).collect();
    let widths: [usize; 5] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let line = |row: &[String; 5]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_the_worst_sample_and_missed_without_any() {
        let measurement = || Measurement::new("a", "s", [4.0, 1.0, 2.0, 3.0]);
        assert_eq!(measurement().format_value(measurement().median()), "2.50 s");
        assert_eq!(
            [measurement().at_most(3.0).verdict(), measurement().at_most(4.0).verdict()],
            ["≤ 3 s: MISSED", "≤ 4 s: met"]
        );
        assert_eq!(
            [measurement().at_least(2.0).verdict(), measurement().at_least(1.0).verdict()],
            ["≥ 2 s: MISSED", "≥ 1 s: met"]
        );
        assert_eq!(Measurement::new("a", "", []).at_most(1.0).verdict(), "≤ 1: MISSED");
    }
}
