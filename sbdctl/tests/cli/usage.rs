//! Tests what all commands share: the kubectl plugin, usage errors, connection errors and completions.

use crate::support::{read, run, sbdctl};
use sbd_e2e::paths;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

#[test]
fn kubectl_finds_it_as_a_plugin() {
    let directory = Path::new(env!("CARGO_BIN_EXE_kubectl-sbd")).parent().unwrap();
    let mut kubectl = Command::new(paths::tool("kubectl").unwrap());
    let output = run(kubectl.args(["sbd", "--version"]).env("PATH", directory), b"").ok();
    assert_eq!(output.stdout.trim(), concat!("sbdctl ", env!("CARGO_PKG_VERSION")));
}

#[test]
fn bad_usage_exits_with_two_and_a_hint() {
    for (arguments, hint) in [
        (&["maintenance", "n1", "--for", "1d"][..], "such as 500ms, 1m30s or 24h"),
        (&["maintenance", "n1"], "--for"),
        (&["fence", "../secrets"], "lower-case letters"),
        (&["preflight", "--peers"], "--diskless"),
        (&["preflight", "--diskless", "--storage-class=a"], "cannot be used with"),
        (&["preflight", "--diskless", "--block"], "cannot be used with"),
        (&["status", "-o", "xml"], "json, yaml"),
    ] {
        assert_eq!(sbdctl(arguments, "").says(hint).code, Some(2));
    }
}

#[test]
fn a_cluster_that_does_not_answer_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", silent.local_addr().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let kubeconfig = format!(
        "clusters: [{{name: a, cluster: {{server: '{server}'}}}}]\ncontexts: [{{name: a, context: {{cluster: a}}}}]"
    );
    std::fs::write(&file, kubeconfig).unwrap();
    let status = |context| {
        let path = file.path().to_str().unwrap();
        sbdctl(&["status", "--kubeconfig", path, "--context", context, "--request-timeout=200ms"], "")
    };
    status("a").fails("did not answer within 200ms").says(&server);
    status("typo").fails("typo").says("--context");
}

#[test]
fn every_command_is_completed_and_documented() {
    let (help, manual) = (sbdctl(&["--help"], "").ok().stdout, read("docs/sbdctl.md"));
    let completions = sbdctl(&["completion", "bash"], "").ok().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = listed
        .map_while(|line| line.split_whitespace().next())
        .filter(|command| *command != "help")
        .collect();
    assert!(commands.contains(&"status"));
    for command in commands {
        assert!(completions.contains(command) && manual.contains(&format!("sbdctl {command}")), "{command}");
    }
}
