//! The ways in which a node ends. In each, QEMU must have reset it before anyone calls it fenced.

use anyhow::{Context, Result, ensure};
use sbd_e2e::unix_time;
use sbd_guests::{GuestCluster, Reset, Watchdog};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A healthy node is told to end, and resets itself through sysrq.
    Order,
    /// The order can only come by the device, and only the watchdog can carry it out.
    Pill,
    Stopped,
    /// The kernel pings the watchdog once more when its holder dies.
    KilledLate,
    Panic,
    /// From both the storage and the API.
    CutOff,
}

impl Failure {
    pub const ALL: [Self; 6] =
        [Self::Order, Self::Pill, Self::Stopped, Self::KilledLate, Self::Panic, Self::CutOff];

    fn inject(self, cluster: &GuestCluster, long: f64) -> Result<()> {
        let victim = &cluster.victim;
        match self {
            Self::Order => Ok(()),
            Self::Pill => victim.run("umount /host/sysrq").and_then(|_| cluster.set_api_cut(victim, true)),
            Self::Stopped => victim.run("kill -STOP $(cat /run/agent.pid)").map(drop),
            Self::KilledLate => {
                let late = long * 0.6;
                victim.send(&format!(
                    "pid=$(cat /run/agent.pid); kill -STOP $pid; sleep {late}; kill -KILL $pid"
                ))
            }
            Self::Panic => victim.send("echo c >/proc/sysrq-trigger"),
            Self::CutOff => {
                cluster.set_api_cut(victim, true).and_then(|()| cluster.set_storage_cut(victim, true))
            }
        }
    }
}

pub struct Proof {
    pub remediation: String,
    pub reset: Reset,
    /// From the fault to `FencingSucceeded`.
    pub seconds: f64,
}

/// The victim's everyday watchdog timeout and its bound, in real seconds, as it reports them.
pub fn reported_timeout_and_bound(cluster: &GuestCluster) -> Result<(f64, f64)> {
    let report =
        cluster.product.wait_for_report("victim", "its terms", |report| report["reason"] == "Armed")?;
    let message = report["message"].as_str().unwrap_or_default();
    let mut times = message.split([' ', ';']).filter_map(|word| word.strip_suffix('s')?.parse().ok());
    times.next().zip(times.next()).with_context(|| format!("no times in: {message}"))
}

pub fn ensure_reset_precedes_proof(cluster: &GuestCluster, failure: Failure) -> Result<Proof> {
    check(cluster, failure).with_context(|| format!("{death:?}"))
}

fn check(cluster: &GuestCluster, failure: Failure) -> Result<Proof> {
    let (long, bound) = reported_timeout_and_bound(cluster)?;
    let remediation = format!("{death:?}-{}", cluster.victim.resets().len()).to_lowercase();
    let start = unix_time();
    failure.inject(cluster, long)?;
    cluster.product.fence(cluster.victim.name, &remediation)?;
    let (proven, evidence) = cluster.product.wait_for_proof(&remediation)?;
    let reset = cluster.victim.wait_for_reset(start)?;
    let (lived, margin) = (reset.time - start, proven - reset.time);
    let kind = evidence["kind"].as_str().unwrap_or_default();
    println!(
        "{death:?}: reset after {lived:.2} s, {kind} {margin:.2} s later (timeout {long} s, bound {bound} s)"
    );

    ensure!(margin > 0.0, "FencingSucceeded came {:.2} s before the reset: {evidence}", -margin);
    ensure_cause(cluster, failure, reset, &evidence)?;
    match failure {
        Failure::KilledLate => ensure!(lived > long * 1.3, "the kill did not restart the timer"),
        Failure::CutOff => {
            let least = sbd_guests::TIMEOUT.as_secs_f64() - 4.0;
            ensure!(lived > least, "a node must outlive {least} s without its witnesses");
        }
        _ => {}
    }
    Ok(Proof { remediation, reset, seconds: proven - start })
}

fn ensure_cause(cluster: &GuestCluster, failure: Failure, reset: Reset, evidence: &Value) -> Result<()> {
    // QEMU has a WATCHDOG event for neither a kernel's timer nor a BMC's.
    let has_event = !matches!(cluster.watchdog, Watchdog::Softdog | Watchdog::Ipmi);
    ensure!(reset.by_watchdog == (has_event && failure != Failure::Order), "the wrong cause: {reset:?}");
    // A node's last words get half a second to leave it, so a slow guest may end without them.
    let could_acknowledge = matches!(failure, Failure::Order | Failure::Pill);
    let is_expected = evidence["kind"] == "Silence" || (could_acknowledge && evidence["kind"] == "LastWords");
    ensure!(is_expected && evidence["observer"] == cluster.peer.name, "the wrong evidence: {evidence}");
    Ok(())
}
