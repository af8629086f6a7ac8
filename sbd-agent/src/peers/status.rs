//! Composes the part of the agent's report that is about peers, and logs its problems.

use super::listener::BindResult;
use sbd_api::peers::PeerReport;

/// What is known of this agent's keys and sockets.
#[derive(Default)]
pub struct Status {
    /// The SBDConfig's `peerWitness`. It is `None` until the SBDConfig has been read.
    pub is_enabled: Option<bool>,
    /// Whether the agent has begun to read its keys and to open its sockets.
    pub is_started: bool,
    /// The generation of the keys in use.
    pub key_generation: Option<u64>,
    /// Why the keys could not be read the last time, or why this agent cannot send datagrams.
    pub problem: Option<String>,
    /// This is `None` until the listener has its port, or has failed to get it.
    pub port: Option<BindResult>,
    /// What the previous agent of this boot reported last. It is `None` until the Lease has been read.
    pub inherited: Option<PeerReport>,
    /// The report without the keys and the sockets.
    pub findings: PeerReport,
}

impl Status {
    pub fn report(&self) -> PeerReport {
        let mut report = self.findings.clone();
        let problems = self.port.iter().filter_map(|port| port.as_ref().err()).chain(&self.problem);
        let problem = problems.cloned().reduce(|first, second| format!("{first}; {second}"));
        // A new agent writes its Lease a moment before it has its port. If it reported no address then, the
        // operator would withdraw it as a peer, and every node would change its witnesses twice.
        let may_listen_soon = self.is_started || self.is_enabled != Some(false);
        match &self.inherited {
            Some(old) if may_listen_soon && self.port.is_none() && problem.is_none() => {
                (report.address, report.key_generation) = (old.address, old.key_generation)
            }
            Some(_) | None => {
                report.address = self.port.clone().and_then(Result::ok);
                report.key_generation = self.key_generation;
            }
        }
        report.problem = problem.filter(|_| self.is_enabled != Some(false));
        report
    }

    /// Makes a change and logs it. Returns whether the Lease should be written soon because of it.
    pub fn update(&mut self, change: impl FnOnce(&mut Self)) -> bool {
        let old = self.report();
        change(self);
        let new = self.report();
        match (&new.problem, &old.problem) {
            (Some(problem), old) if old.as_ref() != Some(problem) => tracing::warn!("{problem}"),
            (None, Some(_)) => tracing::info!("the problem with peers is over"),
            _ => {}
        }
        if let Some(generation) = new.key_generation.filter(|_| new.key_generation != old.key_generation) {
            tracing::info!(generation, "read the keys for peers");
        }
        (new.address, new.problem) != (old.address, old.problem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_agent_reports_the_previous_agents_address_until_it_knows_better() {
        let mut old = PeerReport::default();
        (old.address, old.key_generation) = ("10.0.0.1:8082".parse().ok(), Some(3));
        let report_after = |change: fn(&mut Status)| {
            let mut status = Status { inherited: Some(old.clone()), ..Status::default() };
            (status.update(change), status.report())
        };
        assert_eq!(report_after(|status| status.is_enabled = Some(true)), (false, old.clone()));
        assert_eq!(report_after(|status| status.is_enabled = Some(false)), (true, PeerReport::default()));
        let (is_urgent, taken) = report_after(|status| status.port = Some(Err("taken".into())));
        assert_eq!((is_urgent, taken.address, taken.problem.as_deref()), (true, None, Some("taken")));
    }
}
