//! On `PATH` under this name, `sbdctl` is also `kubectl sbd`.

fn main() -> std::process::ExitCode {
    sbdctl::main()
}
