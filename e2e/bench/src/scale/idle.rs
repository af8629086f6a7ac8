//! What a crowd costs while nothing happens.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::figure;
use crate::crowd::{Crowd, Machine};
use crate::figure::Figure;
use crate::usage::{self, Usage};

/// All that recurs does so a whole number of times in it.
const PERIOD: Duration = Duration::from_secs(120);

/// An agent is one sample, over the whole period. An observer or the operator gives one for each of `runs` parts of it.
pub fn measure(crowd: &Crowd, runs: usize) -> Result<Vec<Figure>> {
    let pids = |machines: Vec<&Machine>| machines.into_iter().map(Machine::pid).collect::<Result<Vec<_>>>();
    let (observers, agents) = crowd.by_duty()?;
    let (observers, agents) = (pids(observers)?, pids(agents)?);
    let (begun, requests) = (Instant::now(), crowd.agents_requests()?);
    let look = |&pid: &u32| Ok((Instant::now(), Usage::of(pid)?, usage::device_calls(pid)?));
    let before = agents.iter().map(look).collect::<Result<Vec<_>>>()?;
    let usages = || {
        observers.iter().copied().chain([crowd.operator.0.id()]).map(Usage::of).collect::<Result<Vec<_>>>()
    };
    let mut looks = vec![usages()?];
    for _ in 0..runs {
        sleep(PERIOD.div_f64(runs as f64));
        looks.push(usages()?);
    }
    let after = agents.iter().map(look).collect::<Result<Vec<_>>>()?;
    let requests = (crowd.agents_requests()? - requests) / begun.elapsed().as_secs_f64();
    ensure!(pids(crowd.by_duty()?.0)? == observers, "the observers changed");

    let spans = || before.iter().zip(&after);
    let calls = |kind: usize| {
        spans().map(move |(old, new)| (new.2[kind] - old.2[kind]) / (new.0 - old.0).as_secs_f64())
    };
    let parts = |index: usize| {
        looks
            .windows(2)
            .map(move |pair| (pair[1][index].resident_mib, pair[1][index].millicores_since(&pair[0][index])))
    };
    let (observing, operating) = (|| (0..observers.len()).flat_map(parts), || parts(observers.len()));
    let nodes = crowd.machines.len() as f64;
    Ok(vec![
        figure(crowd, "agent's memory", "MiB", after.iter().map(|it| it.1.resident_mib)).at_most(12.0),
        figure(crowd, "agent's CPU", "m", spans().map(|(old, new)| new.1.millicores_since(&old.1)))
            .at_most(1.0),
        figure(crowd, "agent's device reads", "/s", calls(0)),
        figure(crowd, "agent's device writes", "/s", calls(1)),
        figure(crowd, "all agents' and observers' requests", "/s", [requests]),
        figure(crowd, "the same, for each node", "/s", [requests / nodes])
            .at_most((nodes >= 100.0).then_some(0.1)),
        figure(crowd, "observer's memory", "MiB", observing().map(|it| it.0)).at_most(20.0),
        figure(crowd, "observer's CPU", "m", observing().map(|it| it.1)).at_most(10.0),
        figure(crowd, "operator's memory", "MiB", operating().map(|it| it.0)),
        figure(crowd, "operator's CPU", "m", operating().map(|it| it.1)),
    ])
}
