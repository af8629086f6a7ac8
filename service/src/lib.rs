//! The parts that the operator and the agent share: API calls, watches, the clock, probes, metrics and
//! logs.

mod adaptive_timeout;
mod api_addresses;
mod api_connection;
mod api_connector;
mod batched_stream;
pub mod clock;
pub mod http;
mod kubeconfig;
mod lenient;
pub mod logging;
pub mod metrics;
mod untyped;
mod watch;

pub use api_connection::{ApiError, Connection, Hedge};
pub use lenient::Lenient;
pub use watch::{Change, ObjectKey, Watch};

use tokio::signal::unix::{SignalKind, signal};

/// Installs handlers for SIGTERM and SIGINT, and returns a future that completes when either arrives.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
