//! The `sbdctl` program.

fn main() -> std::process::ExitCode {
    sbdctl::main()
}
