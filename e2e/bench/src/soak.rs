//! The same faults again and again, around an observer, a plain agent and the operator that live through all.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use serde_json::json;

use crate::crowd::{Crowd, Machine, PATIENCE};
use crate::figure::Figure;
use crate::usage::{self, Usage};

const NODES: usize = 10;
const OUTAGE: Duration = Duration::from_secs(10);

pub fn measure(minutes: u16) -> Result<Vec<Figure>> {
    // The history is kept short, or it would be what grows.
    let brakes = json!({"backoff": "1ms", "maxOrdersPerHour": 100, "maxUnhealthy": "100%"});
    let mut crowd =
        Crowd::start("soak", NODES, json!({"automaticRemediation": {"historyLimit": 2}, "brakes": brakes}))?;
    let machines = crowd.machines.clone();
    let (observers, others) = crowd.by_duty()?;
    let named = |it: &Machine| machines.iter().find(|other| other.name == it.name);
    let others: Vec<_> = others.into_iter().filter_map(named).collect();
    let watched = [
        ("operator", crowd.operator.0.id()),
        ("observer", observers[0].pid()?),
        ("agent", others[NODES - 4].pid()?),
    ];
    let (begun, mut looks) = (Instant::now(), Vec::new());
    while begun.elapsed() < Duration::from_mins(minutes.into()) {
        let victims = others.chunks_exact(2).nth(looks.len() % 3).unwrap_or_default();
        cycle(&mut crowd, victims[0], victims[1])?;
        let look = |(_, pid)| Ok([Usage::of(pid)?.anonymous_mib, usage::descriptors(pid)? as f64]);
        looks.push(watched.map(look).into_iter().collect::<Result<Vec<_>>>()?);
        ensure!(crowd.resets() == looks.len(), "a node was reset without an order");
    }
    let (mut figures, quarter) = (Vec::new(), looks.len().div_ceil(4));
    for (index, (name, _)) in watched.into_iter().enumerate() {
        for (kind, (what, unit)) in [("anonymous memory", "MiB"), ("descriptors", "")].into_iter().enumerate()
        {
            for (when, part) in [("first", &looks[..quarter]), ("last", &looks[looks.len() - quarter..])] {
                let what = format!("{} rounds of faults: {name}'s {what}, {when} quarter", looks.len());
                figures.push(Figure::new(what, unit, part.iter().map(|look| look[index][kind])));
            }
        }
    }
    Ok(figures)
}

/// The storage is lost, the API server is killed, one node dies, and another is fenced alive.
fn cycle(crowd: &mut Crowd, dies: &Machine, is_fenced: &Machine) -> Result<()> {
    crowd.set_storage_lost(true)?;
    sleep(OUTAGE);
    crowd.set_storage_lost(false)?;
    crowd.plane.stop_api()?;
    sleep(OUTAGE);
    crowd.plane.start_api()?;
    crowd.wait_until_protected()?;
    dies.power_off()?;
    let resets = is_fenced.resets();
    crowd.plane.kubectl().request(&is_fenced.name, json!({}))?;
    wait_for("the reset", PATIENCE, || Ok((is_fenced.resets() > resets).then_some(())))?;
    is_fenced.power_off()?;
    crowd.wait_for_release(&[dies, is_fenced])?;
    crowd.revive(&[dies, is_fenced])?;
    crowd.plane.kubectl().run(&["delete", "sbr", &is_fenced.name, "-n", NAMESPACE]).map(drop)
}
