use clap::Parser;
use sbd_agent::Options;
use std::process::ExitCode;

fn main() -> ExitCode {
    let options = Options::parse();
    let _logs = sbd_service::logging::start(options.log_level);
    match sbd_agent::run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
