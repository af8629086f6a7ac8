//! The parameters of one call: `name=value` lines from Pacemaker, or flags from a person.

use super::metadata::PARAMETERS;
use crate::arguments::{self, Access};
use crate::cluster::Cluster;
use anyhow::{Context, Result, anyhow, bail, ensure};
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

type Values = BTreeMap<String, String>;

pub struct Settings {
    pub action: String,
    pub remediation: Action,
    pub assume_fenced: bool,
    pub timeout: Duration,
    pub max_proof_age: Option<SignedDuration>,
    pub started: Timestamp,
    access: Access,
    values: Values,
}

impl Settings {
    /// `None` if only the help was asked for.
    pub fn read() -> Result<Option<Self>> {
        let given = if std::env::args_os().len() > 1 { from_flags()? } else { Some(from_lines()?) };
        given.map(Self::of).transpose()
    }

    fn of(mut values: Values) -> Result<Self> {
        values.retain(|_, value| !value.is_empty());
        for parameter in PARAMETERS {
            parameter
                .default
                .into_iter()
                .for_each(|it| _ = values.entry(parameter.name.into()).or_insert(it.into()));
        }
        let word = |name: &str| values.get(name).map(|it| it.to_ascii_lowercase()).unwrap_or_default();
        let seconds =
            word("power_timeout").trim_end_matches('s').parse().ok().filter(|it| (1..=3600).contains(it));
        let age: u32 = word("max_proof_age")
            .trim_end_matches('s')
            .parse()
            .ok()
            .context("max_proof_age must be a number of seconds")?;
        Ok(Self {
            action: word("action"),
            remediation: match &*word("remediation") {
                "fence" => Action::Fence,
                "degrade" => Action::Degrade,
                "report" => Action::Report,
                _ => bail!("remediation must be fence, degrade or report"),
            },
            assume_fenced: match &*word("assume_fenced") {
                "1" | "true" | "yes" | "on" => true,
                "" | "0" | "false" | "no" | "off" => false,
                _ => bail!("assume_fenced must be true or false"),
            },
            timeout: Duration::from_secs(seconds.context("power_timeout must be from 1 to 3600 seconds")?),
            max_proof_age: Some(SignedDuration::from_secs(age.into())).filter(|it| !it.is_zero()),
            started: Timestamp::now(),
            access: Access {
                kubeconfig: values.get("kubeconfig").map(Into::into),
                context: None,
                namespace: arguments::name(&word("namespace"))
                    .map_err(|hint| anyhow!("namespace is not valid: {hint}"))?,
                request_timeout: REQUEST_TIMEOUT,
            },
            values,
        })
    }

    pub fn only_node(&self) -> Option<&String> {
        self.values.get("nnf_node_name")
    }

    /// Pacemaker may have a name of its own for the one node that a device serves.
    pub async fn node(&self, cluster: &Cluster) -> Result<String> {
        let target = ["plug", "port", "nodename"].into_iter().find_map(|key| self.values.get(key));
        let name = self.only_node().or(target).context("name the node with plug")?;
        if let Some(other) = target.filter(|it| *it != name && sbd_api::names::is_name(it)) {
            let is_a_node = cluster.get(cluster.all::<Node>(), other).await?.is_some();
            ensure!(!is_a_node, "this device serves only {name}, and not {other}: fix pcmk_host_list");
        }
        arguments::node(name).map_err(|hint| anyhow!("the node's name is not valid: {hint}"))
    }

    pub async fn connect(&self) -> Result<Cluster> {
        let Some(host) = self.values.get("kubernetes_service_host") else {
            return Cluster::connect(&self.access).await;
        };
        let value =
            |name| self.values.get(name).with_context(|| format!("kubernetes_service_host needs {name} too"));
        let host =
            if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host.clone() };
        let server = format!("https://{host}:{}", value("kubernetes_service_port")?);
        let kubeconfig: Kubeconfig = serde_json::from_value(json!({
            "current-context": "it",
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
            "clusters": [{ "name": "it", "cluster": { "server": server, "certificate-authority": value("service_cert_file")? } }],
            "users": [{ "name": "it", "user": { "tokenFile": value("service_token_file")? } }],
        }))?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        Cluster::with(
            config.context("cannot use kubernetes_service_host and service_cert_file")?,
            &self.access,
        )
    }
}

/// Pacemaker adds parameters of its own, so unknown ones are no error.
fn from_lines() -> Result<Values> {
    let mut text = String::new();
    std::io::stdin()
        .take(MAX_INPUT_BYTES + 1)
        .read_to_string(&mut text)
        .context("the parameters are not UTF-8 text")?;
    ensure!(text.len() as u64 <= MAX_INPUT_BYTES, "the parameters are over 64 KiB");
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let pairs = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(|(line, number)| {
        let (name, value) =
            line.split_once('=').with_context(|| format!("line {number} is not name=value"))?;
        Ok((name.trim().replace('-', "_"), value.trim().trim_matches('"').into()))
    });
    pairs.collect()
}

fn from_flags() -> Result<Option<Values>> {
    let flags = PARAMETERS.map(|it| {
        let flag = Arg::new(it.name)
            .long(it.name.replace('_', "-"))
            .short(it.short)
            .help(it.help)
            .default_value(it.default);
        if it.kind == "boolean" {
            flag.num_args(0..=1).require_equals(true).default_missing_value("true")
        } else {
            flag
        }
    });
    let command = Command::new("fence_sbd_k8s").version(env!("CARGO_PKG_VERSION")).args(flags);
    let about =
        "Fences a Kubernetes node for Pacemaker. With no flags, it reads name=value lines on standard input";
    match command.about(about).try_get_matches() {
        Ok(found) => Ok(Some(
            PARAMETERS
                .iter()
                .filter_map(|it| Some((it.name.into(), found.get_one::<String>(it.name)?.clone())))
                .collect(),
        )),
        Err(error) if !error.use_stderr() => crate::output::print(&error.to_string()).map(|()| None),
        Err(error) => bail!(
            "{}: see --help",
            error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")
        ),
    }
}
