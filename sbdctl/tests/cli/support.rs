//! Running programs, and reading what they print.

use sbd_e2e::paths;
use serde_json::Value;
use std::io::{Seek, Write};
use std::process::Command;

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, words: &str) -> Self {
        assert_eq!(self.code, Some(1), "{}{}", self.stdout, self.stderr);
        self.says(words)
    }

    pub fn documents(&self) -> Vec<Value> {
        let documents: Vec<Value> = serde_saphyr::from_str_multiple(&self.stdout).unwrap();
        documents.into_iter().filter(|it| !it.is_null()).collect()
    }
}

/// From the repository's root, and never with the user's own cluster.
pub fn run(command: &mut Command, input: &[u8]) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input).unwrap();
    stdin.rewind().unwrap();
    let output = command
        .current_dir(paths::repository())
        .env("KUBECONFIG", "/dev/null")
        .stdin(stdin)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn sbdctl(arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
    run(Command::new(env!("CARGO_BIN_EXE_sbdctl")).args(arguments), input.as_ref())
}

pub fn tool(name: &str, arguments: &[&str]) -> Ran {
    run(Command::new(paths::tool(name).unwrap()).args(arguments), b"")
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(paths::repository().join(path)).unwrap()
}
