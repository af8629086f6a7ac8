//! Reads the parameters of one call of `fence_sbd_k8s`: `name=value` lines from Pacemaker, or flags from a
//! person.

use super::metadata::{PARAMETERS, Parameter};
use crate::cluster::{Cluster, ConnectionOptions};
use crate::parse;
use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, Command};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use sbd_api::remediation::Action;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

const MAX_INPUT_BYTES: u64 = 64 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// The text of each parameter, by its name.
type Values = BTreeMap<String, String>;

pub struct Settings {
    /// Pacemaker's action, such as `reboot`.
    pub action: String,
    /// The action of the remediation that `off` and `reboot` create.
    pub remediation_action: Action,
    /// Whether Degrade and Report count as success, although the node keeps running.
    pub assume_fenced: bool,
    /// How long to wait for the remediation. This is the parameter `power_timeout`.
    pub timeout: Duration,
    /// `None` accepts evidence of any age.
    pub max_proof_age: Option<SignedDuration>,
    /// When this call began. The age of evidence is measured up to this time.
    pub started: Timestamp,
    connection: ConnectionOptions,
    values: Values,
}

impl Settings {
    /// Returns `None` if the user asked only for the help or the version.
    pub fn read() -> Result<Option<Self>> {
        let given = if std::env::args_os().len() > 1 { read_flags()? } else { Some(read_stdin()?) };
        given.map(Self::from_values).transpose()
    }

    fn from_values(mut values: Values) -> Result<Self> {
        values.retain(|_, value| !value.is_empty());
        for parameter in PARAMETERS {
            if let Some(default) = parameter.default {
                values.entry(parameter.name.into()).or_insert(default.into());
            }
        }
        let lower = |name: &str| values.get(name).map(|value| value.to_ascii_lowercase()).unwrap_or_default();
        let seconds_of = |name: &str| lower(name).trim_end_matches('s').parse::<u32>().ok();
        let timeout = seconds_of("power_timeout").filter(|count| (1..=3600).contains(count)).map(u64::from);
        let max_age = seconds_of("max_proof_age").context("max_proof_age must be a number of seconds")?;
        Ok(Self {
            action: lower("action"),
            remediation_action: match &*lower("remediation") {
                "fence" => Action::Fence,
                "degrade" => Action::Degrade,
                "report" => Action::Report,
                _ => bail!("remediation must be fence, degrade or report"),
            },
            assume_fenced: match &*lower("assume_fenced") {
                "1" | "true" | "yes" | "on" => true,
                "" | "0" | "false" | "no" | "off" => false,
                _ => bail!("assume_fenced must be true or false"),
            },
            timeout: Duration::from_secs(timeout.context("power_timeout must be from 1 to 3600 seconds")?),
            max_proof_age: (max_age > 0).then(|| SignedDuration::from_secs(max_age.into())),
            started: Timestamp::now(),
            connection: ConnectionOptions {
                kubeconfig: values.get("kubeconfig").map(Into::into),
                context: None,
                namespace: parse::name(&lower("namespace")).context("namespace is not valid")?,
                request_timeout: REQUEST_TIMEOUT,
            },
            values,
        })
    }

    /// Returns the node's name if this fencing device (a STONITH resource in Pacemaker) is for one node only.
    pub fn only_node(&self) -> Option<&String> {
        self.values.get("nnf_node_name")
    }

    /// Returns the name of the Node to act on. A device for one node accepts Pacemaker's own name for it,
    /// but not the name of another Node.
    pub async fn node_name(&self, cluster: &Cluster) -> Result<String> {
        // `port` and `nodename` are other names under which Pacemaker passes the node.
        let target = ["plug", "port", "nodename"].into_iter().find_map(|key| self.values.get(key));
        let name = self.only_node().or(target).context("no node is named: set plug")?;
        if let Some(other) = target.filter(|target| *target != name && sbd_api::names::is_name(target)) {
            let is_a_node = cluster.get(cluster.global_api::<Node>(), other).await?.is_some();
            ensure!(!is_a_node, "this device fences only {name}, and not {other}: fix pcmk_host_list");
        }
        parse::node(name).context("the node's name is not valid")
    }

    /// Connects to `kubernetes_service_host` if that is set, and otherwise uses a kubeconfig.
    pub async fn connect(&self) -> Result<Cluster> {
        let Some(host) = self.values.get("kubernetes_service_host") else {
            return Cluster::connect(&self.connection).await;
        };
        let value =
            |name| self.values.get(name).with_context(|| format!("kubernetes_service_host needs {name} too"));
        // An IPv6 address needs brackets in a URL.
        let host =
            if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host.clone() };
        let server = format!("https://{host}:{}", value("kubernetes_service_port")?);
        let kubeconfig: Kubeconfig = serde_json::from_value(json!({
            "current-context": "generated",
            "contexts": [{ "name": "generated", "context": { "cluster": "generated", "user": "generated" } }],
            "clusters": [{ "name": "generated", "cluster": { "server": server, "certificate-authority": value("service_cert_file")? } }],
            "users": [{ "name": "generated", "user": { "tokenFile": value("service_token_file")? } }],
        }))?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let config = config.context("cannot use kubernetes_service_host and service_cert_file")?;
        Cluster::with_config(config, &self.connection)
    }
}

/// Reads `name=value` lines. Unknown names are not an error, because Pacemaker adds parameters of its own.
fn read_stdin() -> Result<Values> {
    let mut text = String::new();
    let mut stdin = std::io::stdin().take(MAX_INPUT_BYTES + 1);
    stdin.read_to_string(&mut text).context("the parameters are not UTF-8 text")?;
    ensure!(text.len() as u64 <= MAX_INPUT_BYTES, "the parameters are over 64 KiB");
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let pairs = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(|(line, number)| {
        let (name, value) =
            line.split_once('=').with_context(|| format!("line {number} is not name=value"))?;
        Ok((name.trim().replace('-', "_"), value.trim().trim_matches('"').into()))
    });
    pairs.collect()
}

/// Reads the parameters from flags. It returns `None` after printing the help or the version.
fn read_flags() -> Result<Option<Values>> {
    let flags = PARAMETERS.map(|Parameter { name, short, kind, default, help }| {
        let flag = Arg::new(name).long(name.replace('_', "-")).short(short).help(help).default_value(default);
        if kind == "boolean" {
            flag.num_args(0..=1).require_equals(true).default_missing_value("true")
        } else {
            flag
        }
    });
    let command = Command::new("fence_sbd_k8s").version(env!("CARGO_PKG_VERSION")).args(flags);
    let about = "Fence a Kubernetes node for Pacemaker. Without flags, it reads name=value lines from stdin";
    match command.about(about).try_get_matches() {
        Ok(matches) => {
            let value = |name: &str| Some((name.into(), matches.get_one::<String>(name)?.clone()));
            Ok(Some(PARAMETERS.iter().filter_map(|parameter| value(parameter.name)).collect()))
        }
        Err(help) if !help.use_stderr() => crate::output::print(&help.to_string()).map(|()| None),
        Err(error) => {
            let text = error.to_string();
            bail!("{}: see --help", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        }
    }
}
