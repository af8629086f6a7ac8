//! The thread `peer-listener`, which makes this agent a peer (rule W3). It owns the well-known UDP port,
//! acknowledges the other nodes' heartbeats, and answers the observers' questions.

use super::metrics::DropReason;
use super::shared::Shared;
use super::socket::{self, CpuLimit};
use sbd_protocol::peer::Listener;
use sbd_service::clock;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::UnboundedSender;

/// The previous agent may hold the port for a moment after it has given up the lock file. For this long, a
/// failure to bind is not reported, and is retried quickly.
const BIND_GRACE: Duration = Duration::from_secs(2);
const BIND_RETRIES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));

/// The address that the thread has bound, or why it has none yet.
pub type BindResult = Result<SocketAddr, String>;

/// Binds the port, and serves it until the process exits.
pub fn run(address: SocketAddr, shared: &Shared, results: &UnboundedSender<BindResult>) {
    let socket = bind_with_retries(address, results);
    // No earlier listener of this boot can acknowledge anything now, so this one's silence may begin.
    *shared.listener() = Some(Listener::new(shared.node.clone(), shared.boot, clock::now()));
    results.send(Ok(socket.local_addr().unwrap_or(address))).ok();
    let (mut buffer, mut limit) = (socket::buffer(), CpuLimit::new());
    loop {
        match socket.recv_from(&mut buffer) {
            Ok((length, from)) => reply(&socket, shared, buffer.get(..length).unwrap_or_default(), from),
            Err(_) => sleep(socket::READ_RETRY),
        }
        limit.count_datagram();
    }
}

fn reply(socket: &UdpSocket, shared: &Shared, datagram: &[u8], from: SocketAddr) {
    let Some((request, key)) = shared.open(datagram) else { return };
    let reply = shared.listener().as_mut().and_then(|listener| listener.reply(&request, clock::now()));
    match reply {
        None => shared.metrics.count_drop(DropReason::Stale),
        // The sender may not have read the newest key yet, so the reply uses the key of the request.
        Some(reply) if socket::send(socket, &key.seal(&reply), from) => {}
        Some(_) => shared.metrics.count_drop(DropReason::SendFailed),
    }
}

fn bind_with_retries(address: SocketAddr, results: &UnboundedSender<BindResult>) -> UdpSocket {
    let (begun, mut reported) = (Instant::now(), None);
    loop {
        match socket::bind(address) {
            Ok(socket) => return socket,
            Err(_) if begun.elapsed() < BIND_GRACE => sleep(BIND_RETRIES.0),
            Err(error) => {
                if reported.replace(error.kind()) != Some(error.kind()) {
                    results.send(Err(explain(address, &error))).ok();
                }
                sleep(BIND_RETRIES.1);
            }
        }
    }
}

fn explain(address: SocketAddr, error: &io::Error) -> String {
    let port = address.port();
    match error.kind() {
        ErrorKind::AddrInUse => format!(
            "another program has UDP port {port} of {}: stop it (`ss -ulpn` on the node names it), or change the agents' port",
            address.ip()
        ),
        _ => format!("cannot listen on UDP {address}: {error}"),
    }
}
