//! `make demo`: cuts one node's power, and prints each step of the failover as it happens. The times and the
//! evidence come from the running cluster.

use std::time::Duration;

use anyhow::Result;

use crate::product::NAMESPACE;
use crate::{Lab, Node, Workload, seconds, unix_time};

const VICTIM: Node = Node::N2;

pub fn run() -> Result<()> {
    println!("Starting Kubernetes with three nodes, and installing sbd-operator...");
    let lab = Lab::start()?;
    let db = Workload::start(&lab, "db", 1, VICTIM)?;
    let (kubectl, victim) = (lab.kubectl(), db.latest_run(0)?.node);
    print_table(&lab, "sbdconfig")?;

    let start = unix_time();
    let print_step =
        |time: f64, step: &str, detail: String| println!("{:>6.1} s  {step:<16} {detail}", time - start);
    lab.power_off(victim)?;
    print_step(start, "power off", format!("{victim} loses power while it runs the StatefulSet pod db-0"));

    let last_write = db.latest_run(0)?.last.max(start);
    print_step(
        last_write,
        "no heartbeat",
        format!("{victim} may be dead or only cut off, so db-0 must not move yet"),
    );

    let evidence =
        kubectl.wait_for_remediation(victim, |status| status["evidence"].is_object())?["evidence"].take();
    let [observer, detail] = ["observer", "detail"].map(|field| evidence[field].as_str().unwrap_or_default());
    print_step(seconds(&evidence["provenAt"])?, "proven dead", format!("{observer} reports: {detail}"));

    let released = seconds(&kubectl.wait_for_reason(victim, "Released")?["releasedAt"])?;
    let looks_ready = kubectl.has_condition(&["node", victim.name()], "Ready")?;
    let readiness_note =
        if looks_ready { format!("; Kubernetes still shows {victim} as Ready") } else { String::new() };
    print_step(
        released,
        "pods released",
        format!("the pods on {victim} are deleted and its volumes are freed{readiness_note}"),
    );

    let run = db.wait_until_moved(0, victim, Duration::from_secs(60))?;
    print_step(run.first, "pod moved", format!("db-0 now runs on {}", run.node));

    lab.power_on(victim)?;
    print_step(unix_time(), "power on", format!("{victim} boots"));
    let recovered = seconds(&kubectl.wait_for_reason(victim, "Recovered")?["recoveredAt"])?;
    print_step(
        recovered,
        "back in service",
        format!("{victim} has been Ready for 30 s, and accepts pods again"),
    );

    print_table(&lab, "sbdremediation")?;
    lab.finish(&[])?;
    println!(
        "db-0's log shows that it never ran on two nodes at once, and no other node was reset.\n\
         The demo cluster has been removed."
    );
    Ok(())
}

/// Prints a `kubectl get` command and its output.
fn print_table(lab: &Lab, kind: &str) -> Result<()> {
    println!(
        "\n$ kubectl get {kind} -n {NAMESPACE}\n{}",
        lab.kubectl().run(&["get", kind, "-n", NAMESPACE])?
    );
    Ok(())
}
