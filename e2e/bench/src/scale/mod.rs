//! A crowd of one size, at rest and in trouble.

mod faults;
mod idle;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::crowd::Crowd;
use crate::figure::Figure;
use crate::usage::Usage;

pub use faults::{a_tenth_dies, storage_is_lost};

pub fn everyday(crowd: &Crowd, runs: usize) -> Result<Vec<Figure>> {
    let mut figures = idle::measure(crowd, runs)?;
    figures.push(faults::one_dies(crowd, runs)?);
    Ok(figures)
}

pub fn measure(
    nodes: usize,
    runs: usize,
    trial: fn(&Crowd, usize) -> Result<Vec<Figure>>,
) -> Result<Vec<Figure>> {
    let crowd = Crowd::start(&format!("{nodes}-nodes"), nodes, json!({}))?;
    let mut figures = trial(&crowd, runs)?;
    ensure!(crowd.resets() == 0, "{} nodes were reset", crowd.resets());
    let peak = Usage::of(crowd.operator.0.id())?.peak_mib;
    figures.push(figure(&crowd, "operator's peak memory in that", "MiB", [peak]).at_most(64.0));
    Ok(figures)
}

fn figure(crowd: &Crowd, what: &str, unit: &str, samples: impl IntoIterator<Item = f64>) -> Figure {
    Figure::new(format!("{} nodes: {what}", crowd.machines.len()), unit, samples)
}
