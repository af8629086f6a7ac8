//! Runs a ClusterLabs fence agent. Its parameters go to standard input as `key=value` lines.
//!
//! Never pass the agent a command-line argument: it would then ignore those lines, and reboot the machine.

use crate::parameters::Parameters;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How much of the agent's last line of output an error quotes.
const MAX_QUOTED_CHARS: usize = 300;

pub struct FenceAgent {
    name: String,
    path: PathBuf,
    parameters: Parameters,
    /// The `key=value` lines for every call, without the action.
    input: String,
}

struct Output {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

impl FenceAgent {
    /// Finds the agent, and validates the parameters against the metadata that it prints.
    pub async fn prepare(name: &str, parameters: Parameters) -> Result<Self> {
        let mut agent =
            Self { name: name.into(), path: find_program(name)?, parameters, input: String::new() };
        let metadata = agent.call("metadata").await?;
        let document = roxmltree::Document::parse(&metadata.stdout)
            .map_err(|_| agent.failure("print its metadata", &metadata))?;
        let elements = |tag| document.descendants().filter(move |element| element.has_tag_name(tag));
        ensure!(
            elements("action").any(|action| action.attribute("name") == Some("status")),
            "{name} cannot report the power state, so it cannot prove a node off: use another agent"
        );
        let known = elements("parameter").filter_map(|parameter| {
            let is_flag = parameter.children().any(|child| child.attribute("type") == Some("boolean"));
            parameter.attribute("name").map(|spelling| (spelling.replace('-', "_"), (spelling, is_flag)))
        });
        agent.input = agent.format_input(&known.collect())?;
        Ok(agent)
    }

    /// Returns the `key=value` lines. `known` has the agent's own spelling of each parameter, and whether
    /// it is a flag.
    fn format_input(&self, known: &BTreeMap<String, (&str, bool)>) -> Result<String> {
        let (name, values) = (&self.name, &self.parameters.values);
        ensure!(
            !known.contains_key("systems_uri")
                || values.get("systems_uri").is_some_and(|uri| !uri.is_empty()),
            "without systems_uri, {name} acts on whichever machine its BMC lists last: set it"
        );
        let mut lines = String::new();
        for (key, value) in values {
            let hint = || format!("{name} has no parameter {key}: `{name} -o metadata` lists them");
            let (spelling, is_flag) = *known.get(key).with_context(hint)?;
            match &*value.to_ascii_lowercase() {
                _ if !is_flag => lines += &format!("{spelling}={value}\n"),
                "1" | "yes" | "on" | "true" | "" => lines += &format!("{spelling}=1\n"),
                // A false flag is left out, because agents treat some flags as set whatever their value.
                "0" | "no" | "off" | "false" => {}
                _ => bail!("the parameter {key} is a flag: set it to true or false"),
            }
        }
        Ok(lines)
    }

    /// Turns the power `on` or `off`.
    pub async fn switch(&self, action: &str) -> Result<()> {
        let output = self.call_and_log(action).await?;
        ensure!(output.status.success(), self.failure(&format!("turn the power {action}"), &output));
        Ok(())
    }

    /// Reads the power state. A fence agent's `status` exits with 0 for on, and with 2 for off.
    pub async fn is_on(&self) -> Result<bool> {
        let output = self.call_and_log("status").await?;
        match output.status.code() {
            Some(0) => Ok(true),
            Some(2) => Ok(false),
            _ => Err(self.failure("read the power state", &output)),
        }
    }

    async fn call_and_log(&self, action: &str) -> Result<Output> {
        println!("{} action={action}", self.name);
        let output = self.call(action).await?;
        let text = self.parameters.redact(&format!("{}\n{}", output.stdout, output.stderr));
        text.lines().filter(|line| !line.trim().is_empty()).for_each(|line| println!("  {line}"));
        Ok(output)
    }

    /// Runs the agent once with this action, and collects its output.
    async fn call(&self, action: &str) -> Result<Output> {
        let mut child = tokio::process::Command::new(&self.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", self.path.display()))?;
        let (stdin, input) = (child.stdin.take(), format!("{}action={action}\n", self.input));
        // A write error is ignored: if the agent does not read its input, its exit status says why.
        let write = async move { stdin?.write_all(input.as_bytes()).await.ok() };
        let (_, stdout, stderr) = tokio::join!(write, read(child.stdout.take()), read(child.stderr.take()));
        Ok(Output { status: child.wait().await?, stdout, stderr })
    }

    /// Builds an error that quotes the agent's last useful line of output, with secrets redacted.
    fn failure(&self, task: &str, output: &Output) -> anyhow::Error {
        let text = self.parameters.redact(&format!("{}\n{}", output.stdout, output.stderr));
        let last =
            text.lines().map(str::trim).rfind(|line| !line.is_empty() && !line.contains("'-h' for usage"));
        let last = last.unwrap_or("it printed nothing");
        let cause = last.split_once("ERROR: ").map_or(last, |(_, cause)| cause);
        let cause: String = cause.chars().take(MAX_QUOTED_CHARS).collect();
        anyhow::anyhow!("{} could not {task} ({}): {cause}", self.name, output.status)
    }
}

/// Reads a pipe up to `MAX_OUTPUT_BYTES`, and then closes it. A line that the limit cuts is dropped,
/// because it could end in part of a secret, which redaction would miss.
async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && let Ok(count) = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await
        && count as u64 == MAX_OUTPUT_BYTES
    {
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0));
    }
    String::from_utf8_lossy(&bytes).into()
}

/// Looks on `PATH` and in `/usr/sbin`. Only a plain name that starts with `fence_` is accepted.
fn find_program(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|dir| dir.join(name));
    let found = candidates.find(|file| file.is_file() && name.starts_with("fence_") && !name.contains('/'));
    found.with_context(|| format!("the image has no agent {name}: fix powerFencing.agent, or its image"))
}
