//! Lets one remediation past the brakes at a time, even while two replicas both think that they lead.
//!
//! An admission is a write to a remediation's status, and the API server may hold that write for half
//! a minute. So each one is first announced on a Lease, by compare-and-swap. Whoever admits next makes
//! sure that the announced write has landed or never can, and only then counts the nodes that are out.

use super::progress::RemediationId;
use super::step::Step;

/// The API calls of one admission. The operator and the simulator each supply their own.
#[expect(async_fn_in_trait, reason = "both callers run on one thread")]
pub trait AdmissionApi {
    type Error;
    /// The version of the admission Lease.
    type Version;

    /// Reads the admission Lease. If the write that it announces has not landed, changes that
    /// remediation so that the write never can.
    async fn settle_last(&self) -> Result<Self::Version, Self::Error>;
    /// Lists all remediations from the API server, and plans again with each node counted as out whose
    /// remediation [is being carried out](super::Progress::is_being_carried_out).
    async fn plan_with_fresh_list(&self) -> Result<Step, Self::Error>;
    fn is_leader(&self) -> bool;
    /// Announces the admission, and fails if the admission Lease no longer has this version.
    async fn announce(&self, version: Self::Version, remediation: RemediationId) -> Result<(), Self::Error>;
    async fn write(&self, step: Step) -> Result<(), Self::Error>;
}

/// Checks the brakes once more and writes the result. Returns false if nothing was written, because
/// the facts were out of date or this replica no longer leads.
pub async fn admit<Api: AdmissionApi>(api: &Api) -> Result<bool, Api::Error> {
    let version = api.settle_last().await?;
    let step = api.plan_with_fresh_list().await?;
    let (&Step::Record(id, progress), true) = (&step, api.is_leader()) else { return Ok(false) };
    if progress.is_admitted {
        api.announce(version, id).await?;
    }
    api.write(step).await.map(|()| true)
}
