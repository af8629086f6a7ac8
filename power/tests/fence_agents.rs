//! Tests `sbd-power` against scripted fence agents that misbehave. The lab's scenarios use real ones.

#![allow(clippy::unwrap_used, reason = "a test")]

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

const METADATA: &str = r#"<resource-agent><parameters>
<parameter name="ip"><content type="string"/></parameter>
<parameter name="password"><content type="string"/></parameter>
<parameter name="ssl_insecure"><content type="boolean"/></parameter>
</parameters><actions><action name="status"/></actions></resource-agent>"#;

struct Run {
    /// The cause of the failure, or `None` on success.
    report: Option<String>,
    log: String,
    /// Everything that the fence agent was given on standard input.
    input: String,
}

/// Runs `sbd-power COMMAND`. The fence agent runs the shell script `behaviour`, which can read `$action`.
fn run(command: &str, behaviour: &str, own: &str, secret: &[(&str, &str)]) -> Run {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    // The script is linked, not copied: executing a file that was just written can fail with ETXTBSY
    // when another test forks.
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fence_script.sh"), at("fence_script")).unwrap();
    fs::create_dir(at("bmc")).unwrap();
    for (file, text) in [("metadata", METADATA), ("behaviour", behaviour), ("input", "")] {
        fs::write(at(file), text).unwrap();
    }
    secret.iter().for_each(|(key, value)| fs::write(at("bmc").join(key), value).unwrap());
    let output = Command::new(env!("CARGO_BIN_EXE_sbd-power"))
        .args([command, "--agent=fence_script", "--shared-secret=bmc", "--report=report", "--own", own])
        .arg(if behaviour.contains("sleep") { "--timeout-seconds=1" } else { "--timeout-seconds=100" })
        .env("PATH", format!("{}:/usr/bin:/bin", dir.path().display()))
        .current_dir(&dir)
        .output()
        .unwrap();
    let report = fs::read_to_string(at("report")).ok();
    assert_eq!(report.is_none(), output.status.success());
    let log = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    Run { report, log, input: fs::read_to_string(at("input")).unwrap() }
}

const OBEYS: &str = "[ $action = off ] || exit 2";
const PASSWORD: &[(&str, &str)] = &[("password", "hunter2\n")];

#[test]
fn off_is_followed_by_status_and_a_false_flag_is_left_out() {
    let run = run("off", OBEYS, r#"{"ip": "a b; $(c)", "ssl-insecure": "0"}"#, PASSWORD);
    let lines = "ip=a b; $(c)\npassword=hunter2\n";
    assert_eq!(run.input, format!("action=metadata\n{lines}action=off\n{lines}action=status\n"));
    assert_eq!(run.report, None);
}

#[test]
fn an_agent_that_fails_lies_or_hangs_is_a_failure() {
    for (command, behaviour, words) in [
        ("off", "true", "the power is still on"),
        ("off", "exit 2", "could not turn the power off"),
        ("off", "[ $action = off ]", "could not read the power state"),
        ("off", "exec sleep 100", "did not finish within 1s"),
        ("check", "exit 2", "name another machine"),
    ] {
        let report = run(command, behaviour, "{}", PASSWORD).report.unwrap();
        assert!(report.contains(words), "{behaviour}: {report}");
    }
}

#[test]
fn a_secret_that_the_agent_echoes_reaches_no_log_or_report() {
    let run = run("off", "grep password input >&2; exit 1", "{}", PASSWORD);
    let said = run.log + &run.report.unwrap();
    assert!(said.contains("password=***") && !said.contains("hunter2"), "{said}");
}

#[test]
fn a_bad_parameter_is_refused_before_the_power_is_touched() {
    for (own, secret, words) in [
        ("{}", &[("password", "hunter2\naction=reboot")][..], "password holds a newline"),
        (r#"{"ip": "a\rb"}"#, PASSWORD, "ip holds a newline"),
        (r#"{"a\nb": "c"}"#, PASSWORD, "not a parameter's name"),
        (r#"{"action": "reboot"}"#, PASSWORD, "action may not be set"),
        ("{}", &[("pasword", "hunter2")], "has no parameter pasword"),
        (r#"{"ssl_insecure": "maybe"}"#, PASSWORD, "is a flag"),
        ("{}", &[], "the Secret bmc is missing"),
    ] {
        let run = run("off", OBEYS, own, secret);
        assert!(run.report.unwrap().contains(words) && !run.log.contains("hunter2"), "{}", run.log);
        assert!(!run.input.contains("action=off"));
    }
}
