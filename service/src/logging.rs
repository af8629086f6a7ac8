//! Sets up JSON logging to standard output.

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Starts logging. A separate thread writes the lines, and drops them when it falls behind, so a pipe that
/// nobody reads never blocks the program. Dropping the guard waits up to a second for the last lines.
pub fn start(level: Level) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().lossy(true).buffered_lines_limit(512).finish(std::io::stdout());
    // The fields of the current span go under `span`. The list of all spans would only repeat them.
    let json = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false);
    let json = json.with_target(false).with_writer(writer);
    // The libraries' logs are left out. We log each failed request ourselves, with its purpose.
    let our_crates = Targets::new().with_target("sbd", level);
    // This fails only if logging has been started already.
    tracing_subscriber::registry().with(json).with(our_crates).try_init().ok();
    guard
}
