//! The threads `peer-sender` and `peer-receiver`, which send this agent's heartbeats and questions, and take
//! the replies. They share a socket on a port that the kernel chooses, so a flood at the well-known port
//! costs this node no acknowledgement.

use super::metrics::DropReason;
use super::shared::Shared;
use super::socket::{self, CpuLimit};
use nix::sys::socket::{MsgFlags, recv};
use sbd_protocol::peer::{Ack, Answer, Message};
use sbd_protocol::{BootId, Peer, Time};
use sbd_service::clock;
use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::thread::sleep;
use std::time::Duration;

/// How long to wait after a round's first acknowledgement, so that the watchdog loop wakes once for all of them.
const BATCH_WAIT: Duration = Duration::from_millis(5);

/// The most datagrams that are read before a batch is passed on, so that a flood cannot hold it back.
const MAX_READS_PER_BATCH: usize = 256;

/// How many of the newest replies are remembered, to recognise a repeat.
const REMEMBERED_ACKS: usize = 64;
const REMEMBERED_ANSWERS: usize = 1024;

/// One message to send to each of these peers.
pub struct Request {
    pub message: Message,
    pub peers: Vec<Peer>,
}

/// Where the replies go.
#[derive(Clone)]
pub struct Replies {
    pub on_acks: Arc<dyn Fn(Vec<Ack>) + Send + Sync>,
    pub answers: tokio::sync::mpsc::Sender<Answer>,
}

/// Sends each request, until the process exits.
pub fn send_requests(socket: &UdpSocket, shared: &Shared, requests: mpsc::Receiver<Request>) {
    for Request { message, peers } in requests {
        let datagram = shared.keys.get().first().map(|key| key.seal(&message));
        for peer in peers {
            if !datagram.as_ref().is_some_and(|datagram| socket::send(socket, datagram, peer.address)) {
                shared.metrics.count_drop(DropReason::SendFailed);
            }
        }
    }
}

/// Passes on each new reply, until the process exits.
pub fn receive_replies(socket: &UdpSocket, shared: &Shared, replies: &Replies) {
    let (mut buffer, mut limit, mut filter) = (socket::buffer(), CpuLimit::new(), ReplyFilter::default());
    let mut read = |flags| {
        limit.count_datagram();
        let length = recv(socket.as_raw_fd(), &mut buffer, flags)?;
        nix::Result::Ok(filter.take(buffer.get(..length).unwrap_or_default(), shared, replies))
    };
    loop {
        match read(MsgFlags::empty()) {
            Ok(Some(first)) => {
                sleep(BATCH_WAIT);
                let others = (0..MAX_READS_PER_BATCH).map_while(|_| read(MsgFlags::MSG_DONTWAIT).ok());
                (replies.on_acks)([first].into_iter().chain(others.flatten()).collect());
            }
            Ok(None) => {}
            Err(_) => sleep(socket::READ_RETRY),
        }
    }
}

/// Lets each reply through once. The protocol is safe without this, but a recorded reply that is sent again
/// and again would keep the watchdog loop or the observer busy.
#[derive(Default)]
struct ReplyFilter {
    acks: BTreeSet<(Time, BootId)>,
    answers: BTreeSet<(Time, BootId, String)>,
}

impl ReplyFilter {
    /// Returns a new acknowledgement, passes a new answer on to the observer, and drops anything else.
    fn take(&mut self, datagram: &[u8], shared: &Shared, replies: &Replies) -> Option<Ack> {
        let is_ours = |boot, sent_at| boot == shared.boot && sent_at <= clock::now();
        match shared.open(datagram)?.0 {
            Message::Ack(ack)
                if is_ours(ack.heartbeat.boot, ack.heartbeat.stamp)
                    && remember(&mut self.acks, (ack.heartbeat.stamp, ack.peer_boot), REMEMBERED_ACKS) =>
            {
                return Some(ack);
            }
            Message::Answer(answer)
                if is_ours(answer.question.observer_boot, answer.question.asked_at)
                    && self.is_new(&answer) =>
            {
                if replies.answers.try_send(answer).is_err() {
                    shared.metrics.count_drop(DropReason::Busy);
                }
            }
            Message::Ack(_) | Message::Answer(_) | Message::Heartbeat(_) | Message::Question(_) => {
                shared.metrics.count_drop(DropReason::Stale)
            }
        }
        None
    }

    fn is_new(&mut self, answer: &Answer) -> bool {
        let reply = (answer.question.asked_at, answer.question.boot, answer.peer_node.clone());
        remember(&mut self.answers, reply, REMEMBERED_ANSWERS)
    }
}

/// Adds a reply to the `newest` ones. Returns false if it is among them, or is too old to tell.
fn remember<T: Ord>(newest: &mut BTreeSet<T>, reply: T, limit: usize) -> bool {
    let is_too_old = newest.len() >= limit && newest.first().is_some_and(|oldest| reply < *oldest);
    let is_new = !is_too_old && newest.insert(reply);
    if newest.len() > limit {
        newest.pop_first();
    }
    is_new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_passes_only_once_even_after_it_has_been_forgotten() {
        let mut newest = BTreeSet::new();
        let passed = [2, 1, 2, 4, 3, 1, 2, 5, 3].map(|reply| remember(&mut newest, reply, 2));
        assert_eq!(passed, [true, true, false, true, true, false, false, true, false]);
        assert_eq!(newest, [4, 5].into());
    }
}
