//! Calls a fence agent: `key=value` lines on its standard input, and no arguments, since with any
//! it ignores those lines and reboots the machine.

use crate::parameters::Parameters;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_QUOTED_CHARS: usize = 300;

pub struct Agent {
    name: String,
    path: PathBuf,
    parameters: Parameters,
    lines: String,
}

struct Answer {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

impl Agent {
    /// Checks the parameters against the agent's own description of itself.
    pub async fn prepare(name: &str, parameters: Parameters) -> Result<Self> {
        let mut agent = Self { name: name.into(), path: find(name)?, parameters, lines: String::new() };
        let metadata = agent.call("metadata").await?;
        let document = roxmltree::Document::parse(&metadata.stdout)
            .map_err(|_| agent.failure("describe itself", &metadata))?;
        let named = |tag| document.descendants().filter(move |it| it.has_tag_name(tag));
        ensure!(
            named("action").any(|it| it.attribute("name") == Some("status")),
            "{name} cannot report the power state, so it can prove nothing: use another agent"
        );
        let is_flag = |it: roxmltree::Node| it.children().any(|it| it.attribute("type") == Some("boolean"));
        let known = named("parameter").filter_map(|it| Some((it.attribute("name")?, is_flag(it))));
        agent.lines = agent.lines(&known.map(|it| (it.0.replace('-', "_"), it)).collect())?;
        Ok(agent)
    }

    /// `known` has each parameter's own spelling, and whether it is a flag.
    fn lines(&self, known: &BTreeMap<String, (&str, bool)>) -> Result<String> {
        let (name, values) = (&self.name, &self.parameters.values);
        ensure!(
            !known.contains_key("systems_uri") || values.get("systems_uri").is_some_and(|it| !it.is_empty()),
            "without systems_uri, {name} acts on whichever machine its BMC lists last: set it"
        );
        let mut lines = String::new();
        for (key, value) in values {
            let hint = || format!("{name} has no parameter {key}: `{name} -o metadata` lists them");
            match (*known.get(key).with_context(hint)?, &*value.to_ascii_lowercase()) {
                ((key, false), _) => lines += &format!("{key}={value}\n"),
                ((key, true), "1" | "yes" | "on" | "true" | "") => lines += &format!("{key}=1\n"),
                // Agents take some flags for set if they are there at all.
                (_, "0" | "no" | "off" | "false") => {}
                _ => bail!("the parameter {key} is a flag: set it to true or false"),
            }
        }
        Ok(lines)
    }

    pub async fn switch(&self, action: &str) -> Result<()> {
        let answer = self.logged(action).await?;
        if answer.status.success() {
            Ok(())
        } else {
            Err(self.failure(&format!("turn the power {action}"), &answer))
        }
    }

    pub async fn is_on(&self) -> Result<bool> {
        let answer = self.logged("status").await?;
        match answer.status.code() {
            Some(0) => Ok(true),
            Some(2) => Ok(false),
            _ => Err(self.failure("read the power state", &answer)),
        }
    }

    async fn logged(&self, action: &str) -> Result<Answer> {
        println!("{} action={action}", self.name);
        let answer = self.call(action).await?;
        let text = self.parameters.redact(&format!("{}\n{}", answer.stdout, answer.stderr));
        text.lines().filter(|line| !line.trim().is_empty()).for_each(|line| println!("  {line}"));
        Ok(answer)
    }

    async fn call(&self, action: &str) -> Result<Answer> {
        let mut child = tokio::process::Command::new(&self.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", self.path.display()))?;
        let (stdin, input) = (child.stdin.take(), format!("{}action={action}\n", self.lines));
        // An agent that does not read says why by its exit status.
        let write = async move { stdin?.write_all(input.as_bytes()).await.ok() };
        let (_, stdout, stderr) = tokio::join!(write, read(child.stdout.take()), read(child.stderr.take()));
        Ok(Answer { status: child.wait().await?, stdout, stderr })
    }

    fn failure(&self, task: &str, answer: &Answer) -> anyhow::Error {
        let text = self.parameters.redact(&format!("{}\n{}", answer.stdout, answer.stderr));
        let last =
            text.lines().map(str::trim).rfind(|line| !line.is_empty() && !line.contains("'-h' for usage"));
        let last = last.map_or("it said nothing", |line| line.split_once("ERROR: ").map_or(line, |it| it.1));
        let words: String = last.chars().take(MAX_QUOTED_CHARS).collect();
        anyhow::anyhow!("{} could not {task} ({}): {words}", self.name, answer.status)
    }
}

/// Output past the limit closes the pipe. The line that it cuts could hold part of a secret.
async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe
            .take(MAX_OUTPUT_BYTES)
            .read_to_end(&mut bytes)
            .await
            .is_ok_and(|it| it as u64 == MAX_OUTPUT_BYTES)
    {
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
    }
    String::from_utf8_lossy(&bytes).into()
}

fn find(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|it| it.join(name));
    let found = candidates.find(|it| it.is_file() && name.starts_with("fence_") && !name.contains('/'));
    found.with_context(|| format!("the image has no agent {name}: fix powerFencing.agent, or its image"))
}
