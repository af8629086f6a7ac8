//! Deaths and outages in a crowd. No victim is an observer.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sbd_e2e::unix_time;

use super::figure;
use crate::crowd::{Crowd, Machine, PODS};
use crate::figure::Figure;
use crate::usage::{self, Usage};
use crate::{BOUND, TURN};

const OUTAGE: Duration = Duration::from_secs(40);

/// The cores that Kubernetes' own processes use between two looks.
struct Meter(Vec<(u32, Usage)>);

impl Meter {
    fn start() -> Result<Self> {
        let pids = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]
            .map(|it| usage::find("/proc", it));
        pids.into_iter()
            .map(|pid| pid.and_then(|pid| Ok((pid, Usage::of(pid)?))))
            .collect::<Result<_>>()
            .map(Self)
    }

    fn millicores(&self) -> Result<f64> {
        self.0.iter().map(|(pid, before)| Ok(Usage::of(*pid)?.millicores_since(before))).sum()
    }
}

pub fn one_dies(crowd: &Crowd, runs: usize) -> Result<Figure> {
    let victims: Vec<_> = crowd.by_duty()?.1.into_iter().rev().take(runs).collect();
    let mut cuts = Vec::new();
    for victim in &victims {
        cuts.push((&victim.name, unix_time()));
        victim.power_off()?;
        sleep(TURN);
    }
    let releases = crowd.wait_for_release(&victims)?;
    crowd.revive(&victims)?;
    let took =
        |&(name, cut): &(&String, f64)| Some(releases.iter().find(|it| it.node == *name)?.released - cut);
    Ok(figure(crowd, "one dies, to released", "s", cuts.iter().filter_map(took)))
}

pub fn a_tenth_dies(crowd: &Crowd, runs: usize) -> Result<Vec<Figure>> {
    let (count, mut samples) = (crowd.machines.len() / 10, Vec::new());
    for run in 0..runs {
        let victims: Vec<_> = crowd.by_duty()?.1.into_iter().skip(run * count).take(count).collect();
        let cut = unix_time();
        victims.iter().try_for_each(|it| it.power_off())?;
        sleep(BOUND);
        let (meter, operator) = (Meter::start()?, Usage::of(crowd.operator.0.id())?);
        let releases = crowd.wait_for_release(&victims)?;
        let busy = [meter.millicores()?, Usage::of(crowd.operator.0.id())?.millicores_since(&operator)];
        let proven = releases.iter().map(|it| it.proven).reduce(f64::max).context("no release")?;
        let released = releases.iter().map(|it| it.released).fold(proven, f64::max);
        samples.push([proven - cut, released - cut, busy[0], busy[1]]);
        crowd.revive(&victims)?;
    }
    let column =
        |what: &str, unit, index: usize| figure(crowd, what, unit, samples.iter().map(|it| it[index]));
    Ok(vec![
        column(&format!("{count} die, to the last proof"), "s", 0),
        column(&format!("{count} die, to the last of {} pods released", count * PODS), "s", 1).at_most(60.0),
        column("Kubernetes' CPU in that release", "m", 2),
        column("operator's CPU in that release", "m", 3),
    ])
}

pub fn storage_is_lost(crowd: &Crowd, runs: usize) -> Result<Vec<Figure>> {
    let failures = |it: &Machine| sbd_e2e::metric(&it.ask_agent("/metrics")?, "sbd_lease_errors_total");
    let failures = || crowd.machines.iter().map(failures).sum::<Result<f64>>();
    let mut samples = Vec::new();
    for _ in 0..runs {
        let (failed, requests, meter, begun) =
            (failures()?, crowd.agents_requests()?, Meter::start()?, Instant::now());
        crowd.set_storage_lost(true)?;
        sleep(OUTAGE);
        let (busy, rate) =
            (meter.millicores()?, (crowd.agents_requests()? - requests) / begun.elapsed().as_secs_f64());
        crowd.set_storage_lost(false)?;
        ensure!(
            crowd.resets() == 0,
            "{} nodes were reset, with Kubernetes at {busy:.0} millicores",
            crowd.resets()
        );
        crowd.wait_until_protected()?;
        sleep(OUTAGE / 4);
        samples.push([crowd.resets() as f64, rate, failures()? - failed, busy]);
    }
    let column =
        |what: &str, unit, index: usize| figure(crowd, what, unit, samples.iter().map(|it| it[index]));
    Ok(vec![
        column(&format!("resets, with the storage lost for {OUTAGE:?}"), "", 0).at_most(0.0),
        column("agents' requests in that outage", "/s", 1),
        column("Lease rounds that failed in it", "", 2),
        column("Kubernetes' CPU in it", "m", 3),
    ])
}
