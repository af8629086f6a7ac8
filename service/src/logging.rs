//! JSON logs on standard output.

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Another thread does the writing, and lines are dropped when it falls behind, so a pipe that
/// nobody reads holds nobody up. Dropping the guard waits up to a second for the last lines.
pub fn start(level: Level) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().lossy(true).buffered_lines_limit(512).finish(std::io::stdout());
    // The fields of the current span go under `span`. The list of all spans would only repeat them.
    let json = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false);
    let json = json.with_target(false).with_writer(writer);
    // The libraries log every failed request, and so do we, with what it was for.
    let ours = Targets::new().with_target("sbd", level);
    tracing_subscriber::registry().with(json).with(ours).try_init().ok();
    guard
}
