//! The `sbd-operator` program: it reads the command line, starts logging, and runs the controllers.

use clap::Parser;
use sbd_operator::Options;
use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let _log_guard = sbd_service::logging::start(options.log_level);
    match sbd_operator::run(&options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
