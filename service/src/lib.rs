//! What the operator and the agent both need to run in a cluster.

pub mod clock;
mod connection;
mod deadline;
pub mod http;
mod lenient;
pub mod logging;
pub mod metrics;
mod watch;

pub use connection::{ApiError, Connection, Hedge};
pub use lenient::Lenient;
pub use watch::{Change, Key, Watch};

use tokio::signal::unix::{SignalKind, signal};

/// Starts to catch SIGTERM and SIGINT. The future ends at the first of them.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
