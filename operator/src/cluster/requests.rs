//! Says which remediations the operator works on, and which boot each of them asks for. "Request" is
//! another word for a remediation: a StorageBasedRemediation asks the operator to act on a node.

use super::cache::{Cluster, is_deleting};
use super::progress::{progress, stage_reason};
use kube::ResourceExt;
use sbd_api::remediation::Phase;
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::BootId;
use sbd_protocol::remediation::Stage;

/// Each step of a failover reads all of its node's open remediations, so their number is limited.
pub const MAX_OPEN_PER_NODE: usize = 10;

/// The kinds that own the requests of Node Health Check, and of Cluster API's MachineHealthCheck.
const HEALTH_CHECK_OWNERS: [&str; 3] = ["NodeHealthCheck", "MachineHealthCheck", "Machine"];

/// Whether this is a request to fence that has neither finished nor been deleted.
pub fn is_open(remediation: &Remediation) -> bool {
    remediation.is_fence() && !is_deleting(remediation) && !progress(remediation).stage.is_final()
}

/// Whether this is a request to degrade or report that has finished.
pub fn is_finished_degrade(remediation: &Remediation) -> bool {
    let phase = remediation.status.as_ref().and_then(|status| status.phase);
    !remediation.is_fence() && matches!(phase, Some(Phase::Succeeded | Phase::Failed))
}

pub fn is_from_health_check(remediation: &Remediation) -> bool {
    remediation.owner_references().iter().any(|owner| HEALTH_CHECK_OWNERS.contains(&&*owner.kind))
}

/// The only boot that the remediation may act on. `None` if it names none, and so takes the node's current
/// boot. Text that is not a boot id becomes the nil id, which matches no boot.
pub fn asked_boot(remediation: &Remediation) -> Option<BootId> {
    let text = remediation.annotations().get(names::ACCEPTED_BOOT).or(remediation.spec.boot_id.as_ref())?;
    Some(text.parse().unwrap_or_default())
}

/// With this many nodes being released at once, their deletions have to wait for the API server.
const MASS_RELEASE: usize = 5;

impl Cluster {
    /// Whether so many nodes are being released that requests which free no workload should wait.
    pub fn is_mass_release(&self) -> bool {
        let reasons =
            self.remediations.values().filter_map(|request| request.status.as_ref()?.reason.as_deref());
        reasons.filter(|reason| *reason == stage_reason(Stage::Releasing)).count() >= MASS_RELEASE
    }

    /// Whether the operator or a health check created the remediation, because the node is unhealthy.
    pub fn is_automatic(&self, remediation: &Remediation) -> bool {
        let trigger = remediation.labels().get(names::TRIGGER).map(String::as_str);
        trigger == Some(names::TRIGGER_UNHEALTHY) && self.is_in_our_namespace(remediation)
            || is_from_health_check(remediation)
    }

    /// The node's open remediations that the operator works on.
    pub fn served<'a>(&'a self, node: &'a str) -> Vec<&'a Remediation> {
        let mut open = self.remediations.of_node(node).filter(|remediation| is_open(remediation)).collect();
        self.split_off_surplus(&mut open);
        open
    }

    /// Removes and returns those of one node's open remediations that are over the limit, which are the
    /// newest. One that was accepted always stays, and so does an automatic one. Otherwise a flood of
    /// requests could block a failover.
    pub fn split_off_surplus<'a>(&self, open: &mut Vec<&'a Remediation>) -> Vec<&'a Remediation> {
        if open.len() <= MAX_OPEN_PER_NODE {
            return Vec::new();
        }
        let may_be_refused = |remediation: &mut &Remediation| {
            let trigger = remediation.labels().get(names::TRIGGER).map(String::as_str);
            let is_automatic = matches!(trigger, Some(names::TRIGGER_PROOF | names::TRIGGER_UNHEALTHY));
            !(is_automatic && self.is_in_our_namespace(*remediation))
                && progress(remediation).target.is_none()
        };
        let mut refusable: Vec<_> = open.extract_if(.., may_be_refused).collect();
        refusable.sort_by_key(|remediation| remediation.creation_timestamp());
        let room = MAX_OPEN_PER_NODE.saturating_sub(open.len()).min(refusable.len());
        open.extend(refusable.drain(..room));
        refusable
    }
}
