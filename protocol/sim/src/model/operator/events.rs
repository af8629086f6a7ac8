//! When each event of the operator's model can happen, and what it does to the API's objects and to the truth.

use super::moves::Move::{self, *};
use super::state::{
    Activity, BY_HEALTH_CHECK, BY_OBSERVER, BY_PERSON, INTERVAL, NEW_BOOT, OLD_BOOT, SHUTDOWN_TIMEOUT, State,
    UNHEALTHY_AFTER, WITHDRAWAL_LANDS_AFTER,
};
use crate::fault::KUBELET_SHUTDOWN;
use crate::secs;
use sbd_protocol::Time;
use sbd_protocol::remediation::{Origin, PowerControl, Timers};

impl State {
    pub fn allows(&self, event: Move) -> bool {
        let (truth, node) = (&self.truth, self.node());
        let is_old_boot = truth.boot == Some(OLD_BOOT);
        let is_possible = match event {
            Tick | Reconcile => false,
            RestartOperator | PersonAsks => true,
            StopKubelet => truth.is_kubelet_running,
            StartKubelet => is_old_boot && !truth.is_kubelet_running,
            MarkNotReady => node.is_ready && !truth.is_kubelet_running,
            StallAgent => truth.is_agent_running,
            StartAgent => truth.boot.is_some() && !truth.is_agent_running,
            Cordon => !node.is_cordoned,
            RemovePods => !self.objects.pods.is_empty(),
            AgentReportsShutdown => is_old_boot && truth.is_agent_running,
            KubeletReportsShutdown => is_old_boot && truth.is_kubelet_running,
            LosePower | ProveFalsely => is_old_boot,
            Boot => truth.boot.is_none(),
            PostBootId => truth.boot == Some(NEW_BOOT) && truth.is_kubelet_running,
            Prove => !is_old_boot && self.now > truth.promised_end,
            HealthCheckAsks => !node.is_ready,
            Obey => is_old_boot && truth.is_agent_running && self.objects.order().is_some(),
        };
        is_possible && !self.has_happened(event) && !self.shows_new_boot()
    }

    pub fn apply(&mut self, step: Move) {
        match step {
            Tick => return self.tick(),
            Reconcile => return self.reconcile(),
            RestartOperator => {
                (self.timers, self.operator_started_at) = (Timers::default(), self.now);
                (self.activity, self.truth.renewals_after_proof) = (Activity::Woken, 0);
            }
            StopKubelet => self.stop_kubelet(),
            StartKubelet => {
                self.start_kubelet();
                self.set_ready(true);
            }
            MarkNotReady => self.set_ready(false),
            StallAgent => self.truth.is_agent_running = false,
            StartAgent => {
                self.truth.is_agent_running = true;
                self.send_heartbeat();
                self.note_sign_of_new_boot();
            }
            Cordon => {
                self.truth.is_cordoned_by_admin = true;
                self.objects.edit_node(|node| node.is_cordoned = true);
            }
            RemovePods => self.objects.pods.clear(),
            AgentReportsShutdown => {
                self.truth.shutdown_ends.get_or_insert(self.now + SHUTDOWN_TIMEOUT);
                self.objects.is_shutting_down = true;
                self.send_heartbeat();
            }
            KubeletReportsShutdown => {
                self.truth.shutdown_ends = Some(self.now + SHUTDOWN_TIMEOUT);
                self.objects.condition = KUBELET_SHUTDOWN;
                self.set_ready(false);
            }
            LosePower => self.lose_power(),
            Boot => {
                let has_missed_renewal = self.now.since(self.truth.renewed_at) >= 2 * INTERVAL;
                self.truth.may_doubt_proof_from = self.now + secs(if has_missed_renewal { 300 } else { 60 });
                self.truth.boot = Some(NEW_BOOT);
                self.start_kubelet();
            }
            PostBootId => {
                self.objects.edit_node(|node| node.boot = Some(NEW_BOOT));
                self.set_ready(true);
                self.note_sign_of_new_boot();
            }
            Prove | ProveFalsely => self.record_proof(),
            HealthCheckAsks => {
                self.objects.create_remediation(BY_HEALTH_CHECK, Origin::Request, None);
                self.objects.health_check_requests.push(BY_HEALTH_CHECK);
            }
            PersonAsks => drop(self.objects.create_remediation(BY_PERSON, Origin::Request, None)),
            Obey => self.obey(),
        }
        self.past_events |= 1 << step as u32;
        self.truth.last_event_at = self.now;
        // These three change no object, so the operator learns of them only from its timers.
        if !matches!(step, StopKubelet | StallAgent | LosePower) {
            self.wake_operator();
        }
    }

    fn obey(&mut self) {
        // The operator tells by its clock whether a renewal came before the order, so the answer must take time.
        self.now = self.now + crate::millis(1);
        self.send_heartbeat();
        let lease = self.objects.lease.edit().as_mut().expect("no move deletes the Lease");
        let promise = &mut lease.promise.as_mut().expect("a heartbeat has just been sent").promise;
        (promise.state, promise.bound, lease.is_resetting) = (sbd_protocol::State::Dying, secs(1), true);
        (self.truth.is_agent_running, self.truth.promised_end) = (false, self.now + secs(1));
        self.truth.withdraws_at = Some(self.now + WITHDRAWAL_LANDS_AFTER);
    }

    fn set_ready(&mut self, is_ready: bool) {
        let symptoms = if is_ready { Vec::new() } else { vec![UNHEALTHY_AFTER] };
        self.objects.edit_node(|node| (node.is_ready, node.symptoms) = (is_ready, symptoms));
    }

    fn start_kubelet(&mut self) {
        (self.truth.is_kubelet_running, self.truth.shutdown_ends) = (true, None);
        self.renew_kubelet_lease();
    }

    fn stop_kubelet(&mut self) {
        // On a node whose agent was stopped, this is all that a shutdown shows.
        if self.truth.is_kubelet_running && self.node().switch == PowerControl::OnRequest {
            self.truth.shutdown_ends = Some(self.now + SHUTDOWN_TIMEOUT);
        }
        self.truth.is_kubelet_running = false;
    }

    fn lose_power(&mut self) {
        self.stop_kubelet();
        let truth = &mut self.truth;
        (truth.boot, truth.is_agent_running, truth.may_doubt_proof_from) = (None, false, Time::NEVER);
        // An armed node that went down in good time is left alone until an observer can have proven that.
        if self.watchdog == sbd_protocol::State::Armed {
            let ends = truth.shutdown_ends.as_mut().filter(|ends| self.now < **ends);
            ends.into_iter().for_each(|ends| *ends = truth.promised_end.max(*ends));
        }
    }

    /// A new boot that shows itself in time explains the renewals for good.
    fn note_sign_of_new_boot(&mut self) {
        if self.now < self.truth.may_doubt_proof_from {
            self.truth.may_doubt_proof_from = Time::NEVER;
        }
    }

    /// Records the proof in every remediation, and opens one if there is none, as an observer does.
    fn record_proof(&mut self) {
        self.truth.is_proven = true;
        if self.objects.remediations.is_empty() {
            self.objects.create_remediation(BY_OBSERVER, Origin::Passive, Some(OLD_BOOT));
        }
        self.objects.remediations.iter_mut().for_each(|stored| stored.edit().proof = Some(OLD_BOOT));
    }
}
