//! One row of the table: what was measured, its samples and its target.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Figure {
    what: String,
    unit: String,
    /// In rising order.
    samples: Vec<f64>,
    target: Option<f64>,
    more_is_better: bool,
}

impl Figure {
    pub fn new(what: impl Into<String>, unit: &str, samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples: Vec<_> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        let figure =
            Self { what: what.into(), unit: unit.into(), samples, target: None, more_is_better: false };
        let [least, most] =
            [figure.samples.first(), figure.samples.last()].map(|it| figure.show(it.copied()));
        eprintln!("  {}: {}, from {least} to {most}", figure.what, figure.show(figure.median()));
        figure
    }

    pub fn at_most(self, target: impl Into<Option<f64>>) -> Self {
        Self { target: target.into(), ..self }
    }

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

    /// To three digits, or as a whole number.
    fn show(&self, value: Option<f64>) -> String {
        let Some(value) = value else { return "none".into() };
        let decimals = [100.0, 10.0, 1.0]
            .into_iter()
            .filter(|limit| value.abs() < *limit && value.fract() != 0.0)
            .count();
        format!("{value:.decimals$} {}", self.unit).trim_end().into()
    }

    /// A target is met only if the worst sample meets it.
    fn verdict(&self) -> String {
        let Some(target) = self.target else { return String::new() };
        let is_met =
            self.worst().is_some_and(|it| if self.more_is_better { it >= target } else { it <= target });
        let sign = if self.more_is_better { "≥" } else { "≤" };
        format!("{sign} {}: {}", self.show(self.target), if is_met { "met" } else { "MISSED" })
    }
}

/// In Markdown.
pub fn table(figures: &[Figure]) -> String {
    let head = ["Measure", "Median", "Worst", "Samples", "Target"].map(String::from);
    let row = |it: &Figure| {
        [
            it.what.clone(),
            it.show(it.median()),
            it.show(it.worst()),
            it.samples.len().to_string(),
            it.verdict(),
        ]
    };
    let mut rows: Vec<_> = [head].into_iter().chain(figures.iter().map(row)).collect();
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
        let figure = || Figure::new("a", "s", [4.0, 1.0, 2.0, 3.0]);
        assert_eq!(figure().show(figure().median()), "2.50 s");
        assert_eq!(
            [figure().at_most(3.0).verdict(), figure().at_most(4.0).verdict()],
            ["≤ 3 s: MISSED", "≤ 4 s: met"]
        );
        assert_eq!(
            [figure().at_least(2.0).verdict(), figure().at_least(1.0).verdict()],
            ["≥ 2 s: MISSED", "≥ 1 s: met"]
        );
        assert_eq!(Figure::new("a", "", []).at_most(1.0).verdict(), "≤ 1: MISSED");
    }
}
