fn main() -> std::process::ExitCode {
    sbdctl::main()
}
