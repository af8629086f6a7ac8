//! What a peer does: it notes each heartbeat before it acknowledges it, and tells observers for how long it
//! has heard none (rule W3).

use super::messages::{Ack, Answer, Heartbeat, Message, Question};
use crate::promise::BootId;
use crate::time::Time;
use alloc::collections::BTreeMap;
use alloc::string::String;

/// The most boots that a listener remembers. Past that, it forgets the one that has been silent for longest.
const MAX_BOOTS: usize = 16_384;

/// One agent's memory of the heartbeats that it has heard.
///
/// Every agent that has a key runs one, since a node may still name an agent that is no longer an observer.
/// A boot must never have two at once: create it after the UDP port is bound, and do not share that port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listener {
    node: String,
    boot: BootId,
    heard: BTreeMap<BootId, Heard>,
    /// Heartbeats from before this time may have been acknowledged and forgotten, as by an earlier process.
    remembers_since: Time,
}

/// The newest heartbeat of one boot, and what this agent's observer has to tell that boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Heard {
    stamp: Time,
    at: Time,
    is_ordered_until: Time,
    slot_stamp: Option<Time>,
}

impl Listener {
    /// `node` and `boot` are this agent's own.
    pub fn new(node: String, boot: BootId, now: Time) -> Self {
        Self { node, boot, heard: BTreeMap::new(), remembers_since: now }
    }

    /// Returns the reply to a message, if it needs one. `now` must be read after the message arrived, or a
    /// silence would be counted from too early.
    pub fn reply(&mut self, message: &Message, now: Time) -> Option<Message> {
        match message {
            Message::Heartbeat(heartbeat) => self.hear(*heartbeat, now).map(Message::Ack),
            Message::Question(question) => Some(Message::Answer(self.answer(*question, now))),
            Message::Ack(_) | Message::Answer(_) => None,
        }
    }

    /// When the newest heartbeat of `boot` arrived.
    pub fn heard_at(&self, boot: BootId) -> Option<Time> {
        self.heard.get(&boot).map(|heard| heard.at)
    }

    /// Sets what the acknowledgements to `boot` carry.
    pub(crate) fn tell(&mut self, boot: BootId, is_ordered_until: Time, slot_stamp: Option<Time>) {
        if let Some(heard) = self.heard.get_mut(&boot) {
            (heard.is_ordered_until, heard.slot_stamp) = (is_ordered_until, slot_stamp);
        }
    }

    /// Notes a heartbeat, and acknowledges it. One that is no newer than the last is ignored.
    fn hear(&mut self, heartbeat: Heartbeat, now: Time) -> Option<Ack> {
        if self.heard.len() >= MAX_BOOTS && !self.heard.contains_key(&heartbeat.boot) {
            self.forget_oldest();
        }
        let heard = self.heard.entry(heartbeat.boot).or_default();
        if heartbeat.stamp <= heard.stamp {
            return None;
        }
        (heard.stamp, heard.at) = (heartbeat.stamp, now);
        let is_ordered = now < heard.is_ordered_until;
        Some(Ack { heartbeat, peer_boot: self.boot, is_ordered, slot_stamp: heard.slot_stamp })
    }

    fn forget_oldest(&mut self) {
        if let Some((&boot, heard)) = self.heard.iter().min_by_key(|(_, heard)| heard.at) {
            self.remembers_since = self.remembers_since.max(heard.at);
            self.heard.remove(&boot);
        }
    }

    fn answer(&self, question: Question, now: Time) -> Answer {
        let news = self.heard.get(&question.boot).filter(|heard| heard.stamp > question.lease_stamp);
        let silent_since = news.map_or(self.remembers_since, |heard| heard.at);
        let silence_ms = u64::try_from(now.since(silent_since).as_millis()).unwrap_or_default();
        Answer { question, peer_node: self.node.clone(), silence_ms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use core::time::Duration;

    const BOOT: BootId = BootId::max();

    fn at(second: u64) -> Time {
        Time::default() + Duration::from_secs(second)
    }

    fn started_at(second: u64) -> Listener {
        Listener::new("peer".into(), BootId::nil(), at(second))
    }

    fn hear(listener: &mut Listener, boot: BootId, stamp: u64, second: u64) -> Option<Ack> {
        listener.hear(Heartbeat { boot, stamp: Time(stamp) }, at(second))
    }

    /// The silence in seconds that the listener reports to an observer that has seen this stamp on the Lease.
    fn silence(listener: &Listener, boot: BootId, lease_stamp: u64, second: u64) -> u64 {
        let question =
            Question { boot, lease_stamp: Time(lease_stamp), observer_boot: BootId::nil(), asked_at: at(0) };
        listener.answer(question, at(second)).silence_ms / 1000
    }

    #[test]
    fn a_repeated_or_older_heartbeat_gets_no_ack_and_does_not_end_the_silence() {
        let mut listener = started_at(100);
        assert!(hear(&mut listener, BOOT, 7, 110).is_some());
        assert_eq!([7, 6].map(|stamp| hear(&mut listener, BOOT, stamp, 120)), [None, None]);
        assert_eq!(silence(&listener, BOOT, 1, 130), 20);
        assert!(hear(&mut listener, BOOT, 8, 125).is_some());
        assert_eq!(silence(&listener, BOOT, 1, 130), 5);
    }

    #[test]
    fn a_heartbeat_that_is_no_newer_than_the_lease_is_no_news() {
        let mut listener = started_at(100);
        hear(&mut listener, BOOT, 7, 120);
        assert_eq!([6, 7].map(|lease_stamp| silence(&listener, BOOT, lease_stamp, 130)), [10, 30]);
    }

    #[test]
    fn the_silence_of_a_boot_that_was_never_heard_starts_with_the_listener() {
        let mut listener = started_at(100);
        hear(&mut listener, BootId::from_u128(1), 7, 120);
        assert_eq!(silence(&listener, BOOT, 1, 130), 30);
    }

    #[test]
    fn a_full_listener_forgets_the_longest_silence_and_never_claims_more_than_it() {
        let mut listener = started_at(100);
        hear(&mut listener, BOOT, 7, 110);
        let others = (1..).map(BootId::from_u128);
        others.take(MAX_BOOTS - 1).for_each(|boot| assert!(hear(&mut listener, boot, 7, 120).is_some()));
        hear(&mut listener, BootId::from_u128(1), 8, 121);
        assert_eq!(listener.heard_at(BOOT), Some(at(110)));

        assert!(hear(&mut listener, BootId::nil(), 7, 125).is_some());
        assert_eq!((listener.heard.len(), listener.heard_at(BOOT)), (MAX_BOOTS, None));
        assert_eq!(silence(&listener, BOOT, 1, 130), 20);
    }

    #[test]
    fn an_order_is_passed_on_only_to_its_boot_and_only_until_it_expires() {
        let (mut listener, other) = (started_at(100), BootId::from_u128(1));
        hear(&mut listener, BOOT, 1, 101);
        hear(&mut listener, other, 1, 101);
        listener.tell(BOOT, at(110), Some(Time(5)));
        let mut told = |boot, second| {
            hear(&mut listener, boot, second, second).map(|ack| (ack.is_ordered, ack.slot_stamp)).unwrap()
        };
        assert_eq!(told(other, 109), (false, None));
        assert_eq!(told(BOOT, 109), (true, Some(Time(5))));
        assert_eq!(told(BOOT, 110), (false, Some(Time(5))));
    }
}
