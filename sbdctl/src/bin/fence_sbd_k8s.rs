//! The fence agent for Pacemaker.

fn main() -> std::process::ExitCode {
    sbdctl::pacemaker::main()
}
