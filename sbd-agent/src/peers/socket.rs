//! What the three UDP threads share: their sockets' settings, their priority, and their limit on CPU time.

use nix::sys::socket::{MsgFlags, SockaddrStorage, sendto, setsockopt, sockopt};
use nix::time::ClockId;
use sbd_protocol::peer::MAX_DATAGRAM_BYTES;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

/// Holds one heartbeat from each of 5,000 nodes. The kernel uses the memory only while datagrams wait.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;

/// Datagrams for a dead machine wait here until the search for its hardware address fails. They must leave
/// room for those to the other machines.
const SEND_BUFFER_BYTES: usize = 1 << 20;

const STACK_BYTES: usize = 256 << 10;

/// The pause after a failed read, so that a lasting error cannot spin a thread.
pub const READ_RETRY: Duration = Duration::from_millis(10);

/// Room for one datagram. The extra byte shows that a datagram was too long.
pub type Buffer = [u8; MAX_DATAGRAM_BYTES + 1];

pub fn buffer() -> Buffer {
    [0; _]
}

/// Binds a socket that shares its port with no other.
pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    // Only a privileged agent may go beyond the node's limits. Any other gets as much as they allow.
    setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER_BYTES)
        .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &RECEIVE_BUFFER_BYTES))?;
    setsockopt(&socket, sockopt::SndBufForce, &SEND_BUFFER_BYTES)
        .or_else(|_| setsockopt(&socket, sockopt::SndBuf, &SEND_BUFFER_BYTES))?;
    Ok(socket)
}

/// Sends a datagram without waiting, and returns whether the kernel took it.
pub fn send(socket: &UdpSocket, datagram: &[u8], to: SocketAddr) -> bool {
    sendto(socket.as_raw_fd(), datagram, &SockaddrStorage::from(to), MsgFlags::MSG_DONTWAIT).is_ok()
}

/// Starts a thread that runs before the node's workloads, and after the watchdog loop.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
    let started = thread.spawn(|| {
        crate::sys::raise_priority(crate::sys::Priority::Network).ok();
        run()
    });
    started.map(drop)
}

/// Keeps a thread to half of a core. Its priority is high, so a flood would otherwise take the whole core
/// from the agent's main thread and from the node's workloads.
pub struct CpuLimit {
    datagrams: u32,
    since: Instant,
    cpu_time_before: Duration,
}

impl CpuLimit {
    const DATAGRAMS_PER_CHECK: u32 = 128;

    pub fn new() -> Self {
        Self { datagrams: 0, since: Instant::now(), cpu_time_before: thread_cpu_time() }
    }

    /// Call this for each datagram. It sleeps if the thread has lately worked for more than half of the time.
    pub fn count_datagram(&mut self) {
        self.datagrams += 1;
        if self.datagrams >= Self::DATAGRAMS_PER_CHECK {
            let worked = thread_cpu_time().saturating_sub(self.cpu_time_before);
            std::thread::sleep(worked.saturating_mul(2).saturating_sub(self.since.elapsed()));
            *self = Self::new();
        }
    }
}

fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_always_has_work_gets_at_most_half_of_a_core() {
        let (begun, cpu_time_before, mut limit) = (Instant::now(), thread_cpu_time(), CpuLimit::new());
        for _ in 0..4 * CpuLimit::DATAGRAMS_PER_CHECK {
            let until = thread_cpu_time() + Duration::from_micros(100);
            while thread_cpu_time() < until {}
            limit.count_datagram();
        }
        let share = (thread_cpu_time() - cpu_time_before).div_duration_f64(begun.elapsed());
        assert!(share < 0.55, "{share}");
    }
}
