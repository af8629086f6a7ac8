//! The times at which one machine could reach each witness, and the outages between them.

use sbd_protocol::Time;
use std::ops::Range;
use std::time::Duration;

/// A witness must be back for at least this long to end an outage.
pub const MIN_RECOVERY: Duration = Duration::from_secs(3);

/// A node backs off for 120 s after an overload of the API, and may then pause for another 20 s.
const OVERLOAD_BACKOFF: Duration = Duration::from_secs(120 + 20);

/// A time during which the machine reached none of the witnesses that it relied on.
pub struct Outage {
    pub span: Range<Time>,
    /// Whether the storage and the peers were already out when the Lease was lost.
    pub storage_was_out: bool,
}

pub struct Reachability {
    /// The spans in which each witness was reachable. A span that still continues ends at [`Time::NEVER`].
    storage: Vec<Range<Time>>,
    lease: Vec<Range<Time>>,
    peers: Vec<Range<Time>>,
    /// The times at which an overloaded API server refused a heartbeat.
    overloads: Vec<Time>,
    /// When a witness was last lost or regained.
    pub changed_at: Time,
}

impl Default for Reachability {
    fn default() -> Self {
        let always = vec![Range { start: Time(0), end: Time::NEVER }];
        Self {
            storage: always.clone(),
            lease: always,
            peers: Vec::new(),
            overloads: Vec::new(),
            changed_at: Time(0),
        }
    }
}

fn is_reachable(spans: &[Range<Time>]) -> bool {
    spans.last().is_some_and(|span| span.end == Time::NEVER)
}

impl Reachability {
    /// Records which witnesses the machine can reach from `now` on.
    pub fn update(&mut self, has_storage: bool, has_lease: bool, has_peers: bool, now: Time) {
        for (spans, is_up) in
            [(&mut self.storage, has_storage), (&mut self.lease, has_lease), (&mut self.peers, has_peers)]
        {
            if is_up == is_reachable(spans) {
                continue;
            }
            if is_up {
                spans.push(now..Time::NEVER);
            } else {
                spans.last_mut().expect("a reachable witness has a span").end = now;
            }
            self.changed_at = now;
        }
    }

    pub fn note_overload(&mut self, now: Time) {
        self.overloads.push(now);
    }

    /// Returns whether the node may have been backing off from an overload at some time in `span`.
    pub fn was_backing_off(&self, span: &Range<Time>) -> bool {
        self.overloads.iter().any(|&time| time <= span.end && span.start < time + OVERLOAD_BACKOFF)
    }

    /// Returns whether a witness is reachable, and nothing has changed since [`MIN_RECOVERY`] before `time`.
    pub fn is_stable_since(&self, time: Time) -> bool {
        self.can_store_promises_since(time)
            || is_reachable(&self.peers) && self.changed_at + MIN_RECOVERY <= time
    }

    /// Like [`Self::is_stable_since`], for the witnesses that can take a promise of `Unarmed`.
    pub fn can_store_promises_since(&self, time: Time) -> bool {
        (is_reachable(&self.storage) || is_reachable(&self.lease)) && self.changed_at + MIN_RECOVERY <= time
    }

    /// Returns whether the Lease and another witness have been reachable for longer than `duration`.
    pub fn has_both_for(&self, duration: Duration, now: Time) -> bool {
        (is_reachable(&self.storage) || is_reachable(&self.peers))
            && is_reachable(&self.lease)
            && self.changed_at + duration < now
    }

    /// Returns each outage of all witnesses until `now`. `timeout` is the node's `sbdTimeoutSeconds`.
    pub fn outages(&self, timeout: Duration, now: Time) -> Vec<Outage> {
        // Each span in which a witness was reachable, with whether that witness is the storage. The outages
        // are the gaps between them. A span that is too short to end an outage is dropped.
        // The peers get heartbeats as often as the storage does, and so count as storage here.
        let storage = self.storage.iter().chain(&self.peers).map(|span| (span.clone(), true));
        let lease = self.lease.iter().map(|span| (span.clone(), false));
        let mut spans: Vec<_> = storage.chain(lease).collect();
        spans.retain(|(span, is_storage)| {
            // A node that backs off tries its Lease less often, so it can miss a longer recovery.
            let may_be_missed = !is_storage && self.was_backing_off(&(span.start..span.start));
            let extra = if may_be_missed { timeout / 3 } else { Duration::ZERO };
            span.end.since(span.start) >= MIN_RECOVERY + extra
        });
        // This span ends an outage that is still in progress.
        spans.push((now..Time::NEVER, false));
        spans.sort_by_key(|(span, _)| span.start);
        let mut outages = Vec::new();
        let (mut reached_until, mut was_storage) = (Time(0), true);
        for (span, is_storage) in spans {
            if span.start > reached_until {
                outages.push(Outage { span: reached_until..span.start, storage_was_out: !was_storage });
            }
            // If both witnesses are lost at the same time, the storage counts as the later one.
            (reached_until, was_storage) = (reached_until, was_storage).max((span.end, is_storage));
        }
        outages
    }
}
