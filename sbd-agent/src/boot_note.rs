//! Keeps a note on the node's disk that says what the agent is doing, so that the next boot can tell why this
//! one ended. The result goes into the report on the Lease, for the incident records. No decision reads it.
//!
//! The watchdog loop only sends each new note to a channel. The file is touched in Tokio's blocking pool,
//! because a disk can hang.

use crate::record_file;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use sbd_api::AgentReason;
use sbd_api::lease::{AgentInfo, Annotation, BootState, LastBoot, LastBootReport, NodeLease};
use sbd_protocol::{BootId, State, Time};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::{SetOnce, mpsc::UnboundedReceiver};
use tokio::task::spawn_blocking;

const FILE_NAME: &str = "boot-note.json";

/// After this long, the last boot is reported without its note.
const READ_LIMIT: Duration = Duration::from_secs(5);
const WRITE_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BootNote {
    pub boot: BootId,
    pub state: BootState,
    /// A heartbeat of this boot with a later stamp is newer than what this note says.
    #[serde(rename = "stampNs")]
    pub stamp: Time,
    /// When the note was made, on the node's wall clock.
    pub unix_ms: i64,
    /// The first later boot that found this note. That boot replaces it only once it has reached the Lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_boot: Option<BootId>,
}

/// What this agent knows about the node's previous boot.
#[derive(Default)]
pub struct BootHistory {
    /// The node's Lease, as it was before this process first wrote to it.
    first_lease: SetOnce<Lease>,
    last_boot: Cell<Option<LastBoot>>,
}

impl BootHistory {
    /// Takes a copy of the node's Lease. Only the first call has an effect.
    pub fn saw_lease(&self, lease: &Lease, boot: BootId) {
        if self.first_lease.initialized() {
            return;
        }
        // An earlier agent of this boot has replaced the note already, and left its result on the Lease.
        if NodeLease::from(lease).promise.is_some_and(|last| last.promise.boot == boot) {
            self.last_boot.set(LastBootReport::read(lease).and_then(|report| report.last_boot));
        }
        self.first_lease.set(lease.clone()).ok();
    }

    pub fn report(&self) -> LastBootReport {
        let mut report = LastBootReport::default();
        report.last_boot = self.last_boot.get();
        report
    }

    /// Reads the last boot's note and calls `on_found`. Then it stores each of `notes`, until the process exits.
    pub async fn run(
        &self,
        boot: BootId,
        directory: Option<PathBuf>,
        notes: UnboundedReceiver<BootNote>,
        on_found: impl FnOnce(),
    ) {
        let path = directory.map(|directory| directory.join(FILE_NAME));
        let stored = path.clone();
        let loading = spawn_blocking(move || load_and_mark(&stored?, boot));
        let note = tokio::time::timeout(READ_LIMIT, loading).await.ok().and_then(Result::ok).flatten();
        let find = async {
            if let Some(last_boot) = last_boot(self.first_lease.wait().await, note, boot) {
                self.last_boot.set(Some(last_boot));
                on_found();
            }
        };
        // An agent that restarts while it cannot reach the API must still keep its own boot's note true.
        if note.is_some_and(|note| note.boot == boot) {
            tokio::join!(find, store_notes(path, notes));
        } else {
            find.await;
            store_notes(path, notes).await;
        }
    }
}

/// Reads the note. If it is of an earlier boot, this marks it as seen by the `current` one.
fn load_and_mark(path: &Path, current: BootId) -> Option<BootNote> {
    let note: BootNote = record_file::load(path)?;
    if note.boot != current && note.next_boot.is_none() {
        // A disk that takes no writes is reported when this boot's own note is written.
        record_file::store(path, &BootNote { next_boot: Some(current), ..note }).ok();
    }
    Some(note)
}

/// Combines the last heartbeat on the Lease with the note. Returns `None` unless that heartbeat is from
/// another boot than the `current` one.
fn last_boot(lease: &Lease, note: Option<BootNote>, current: BootId) -> Option<LastBoot> {
    let NodeLease { promise, report, .. } = lease.into();
    let promise = promise.map(|last| last.promise).filter(|promise| promise.boot != current)?;
    let on_lease = match report.and_then(|report| AgentReason::parse(&report.reason)) {
        _ if promise.state == State::Dying => BootState::Obeying,
        Some(AgentReason::Resetting) => BootState::Obeying,
        Some(AgentReason::ShuttingDown) => BootState::ShuttingDown,
        Some(AgentReason::Stopped) => BootState::Stopped,
        _ => BootState::Running,
    };
    // A note that a later heartbeat contradicts was left behind by a disk that had stopped taking writes.
    let is_true = |note: &BootNote| {
        let has_stopped_for_shutdown =
            (note.state, on_lease) == (BootState::ShuttingDown, BootState::Stopped);
        note.stamp >= promise.stamp || note.state == on_lease || has_stopped_for_shutdown
    };
    // An agent of the first release, which reports no version, does not keep up the note of its predecessor.
    let was_kept_up = AgentInfo::read(lease).is_some_and(|agent| agent.version.is_some());
    let note = note.filter(|note| note.boot == promise.boot && was_kept_up).filter(is_true);
    let renewed_at = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    let mut last = LastBoot::default();
    (last.boot, last.state) = (promise.boot, note.map_or(on_lease, |note| note.state));
    last.noted_unix_ms = note.map(|note| note.unix_ms);
    last.has_boot_between = note.and_then(|note| note.next_boot).is_some_and(|next| next != current);
    last.renewed_unix_ms = renewed_at.map(|time| time.0.as_millisecond());
    last.found_unix_ms = Timestamp::now().as_millisecond();
    Some(last)
}

/// Writes the newest note whenever there is one, and tries again after a failure.
async fn store_notes(path: Option<PathBuf>, mut notes: UnboundedReceiver<BootNote>) {
    let mut failed = None;
    loop {
        let received = tokio::select! {
            Some(note) = notes.recv() => Some(note),
            () = tokio::time::sleep(WRITE_RETRY) => None,
        };
        let newest = std::iter::from_fn(|| notes.try_recv().ok()).last().or(received).or(failed);
        let Some((note, path)) = newest.zip(path.clone()) else { continue };
        let write = move || {
            // A disk that is full can still remove the old note, which is no longer true.
            record_file::store(&path, &note).inspect_err(|_| drop(std::fs::remove_file(&path)))
        };
        let error = spawn_blocking(write).await.ok().and_then(Result::err);
        if let (Some(error), None) = (&error, failed) {
            tracing::warn!(%error, "cannot write {FILE_NAME}, so the cause of a reset may stay unknown");
        }
        failed = error.map(|_| note);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use BootState::*;
    use sbd_api::lease::Report;
    use sbd_protocol::{LeasePromise, Promise, Seat};
    use serde_json::json;

    const OLD: BootId = BootId::from_u128(1);
    const NEW: BootId = BootId::from_u128(2);

    /// A Lease whose last heartbeat has the stamp 100.
    fn lease(state: State, reason: AgentReason) -> Lease {
        let (seat, bound) = (Seat { device: Seat::NO_DEVICE, slot: 0 }, Duration::ZERO);
        let promise = Promise { node: "n".into(), boot: OLD, seat, stamp: Time(100), state, bound };
        let annotations = json!({
            LeasePromise::KEY: LeasePromise { promise, device_stamp: None }.encode(),
            Report::KEY: json!({"version": 1, "reason": reason.as_str(), "agentVersion": "1"}).to_string(),
        });
        serde_json::from_value(json!({"metadata": {"name": "n", "annotations": annotations}})).unwrap()
    }

    fn note(boot: BootId, state: BootState, stamp: u64) -> BootNote {
        BootNote { boot, state, stamp: Time(stamp), unix_ms: 7, next_boot: None }
    }

    /// The state of the last boot, and whether its note was believed.
    fn found(lease: &Lease, note: BootNote) -> (BootState, bool) {
        let last = last_boot(lease, Some(note), NEW).unwrap();
        (last.state, last.noted_unix_ms.is_some())
    }

    #[test]
    fn the_note_keeps_its_bytes() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(FILE_NAME);
        record_file::store(&path, &note(OLD, NoWitness, 5)).unwrap();
        assert_eq!(
            std::fs::read_to_string(&path).unwrap(),
            r#"{"version":1,"boot":"00000000-0000-0000-0000-000000000001","state":"NoWitness","stampNs":5,"unixMs":7}"#
        );
        assert_eq!(record_file::load(&path), Some(note(OLD, NoWitness, 5)));

        let found = BootNote { next_boot: Some(BootId::from_u128(3)), ..note(OLD, NoWitness, 5) };
        record_file::store(&path, &found).unwrap();
        assert_eq!(
            std::fs::read_to_string(&path).unwrap(),
            r#"{"version":1,"boot":"00000000-0000-0000-0000-000000000001","state":"NoWitness","stampNs":5,"unixMs":7,"nextBoot":"00000000-0000-0000-0000-000000000003"}"#
        );
        assert_eq!(record_file::load(&path), Some(found));
    }

    #[test]
    fn a_note_that_is_newer_than_the_lease_tells_how_the_boot_ended() {
        for state in [Running, NoWitness, Obeying, ShuttingDown] {
            assert_eq!(found(&lease(State::Armed, AgentReason::Armed), note(OLD, state, 101)), (state, true));
        }
    }

    #[test]
    fn a_note_of_another_boot_or_of_a_node_that_then_recovered_is_ignored() {
        let armed = lease(State::Armed, AgentReason::Armed);
        assert_eq!(found(&armed, note(BootId::max(), NoWitness, 101)), (Running, false));
        assert_eq!(found(&armed, note(OLD, NoWitness, 99)), (Running, false));
        assert_eq!(found(&armed, note(OLD, Running, 1)), (Running, true));
        assert_eq!(
            found(&lease(State::Dying, AgentReason::Resetting), note(OLD, Running, 1)),
            (Obeying, false)
        );
        assert_eq!(last_boot(&armed, Some(note(OLD, NoWitness, 101)), OLD), None);
    }

    #[test]
    fn a_note_that_an_agent_of_the_first_release_left_untouched_is_ignored() {
        let mut lease = lease(State::Armed, AgentReason::Armed);
        lease.metadata.annotations.as_mut().unwrap().insert(Report::KEY.into(), Report::default().encode());
        assert_eq!(found(&lease, note(OLD, Running, 1)), (Running, false));
    }

    #[test]
    fn a_boot_that_never_reached_the_lease_is_noticed_by_the_next() {
        let directory = tempfile::tempdir().unwrap();
        let (path, lease) = (directory.path().join(FILE_NAME), lease(State::Armed, AgentReason::Armed));
        record_file::store(&path, &note(OLD, Running, 1)).unwrap();
        let has_boot_between =
            |boot| last_boot(&lease, load_and_mark(&path, boot), boot).unwrap().has_boot_between;
        assert_eq!([NEW, NEW, BootId::max()].map(has_boot_between), [false, false, true]);
    }

    #[tokio::test]
    async fn the_old_note_is_reported_before_the_newest_one_replaces_it() {
        let directory = tempfile::tempdir().unwrap();
        let (path, history) = (directory.path().join(FILE_NAME), BootHistory::default());
        record_file::store(&path, &note(OLD, NoWitness, 101)).unwrap();
        let (sender, notes) = tokio::sync::mpsc::unbounded_channel();
        [NoWitness, Running].into_iter().for_each(|state| sender.send(note(NEW, state, 1)).unwrap());
        history.saw_lease(&lease(State::Armed, AgentReason::Armed), NEW);
        let is_replaced = async {
            while record_file::load(&path) != Some(note(NEW, Running, 1)) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            () = history.run(NEW, Some(directory.path().into()), notes, || {}) => panic!("the task ended"),
            result = tokio::time::timeout(Duration::from_secs(60), is_replaced) => result.unwrap(),
        }
        assert_eq!(history.report().last_boot.map(|last| last.state), Some(NoWitness));
    }
}
