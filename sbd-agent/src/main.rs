//! The entry point of `sbd-agent`. The program itself is in the library.

use clap::Parser;

fn main() -> std::process::ExitCode {
    sbd_agent::run(sbd_agent::Options::parse())
}
