use clap::Parser;

fn main() -> std::process::ExitCode {
    sbd_agent::run(sbd_agent::Options::parse())
}
