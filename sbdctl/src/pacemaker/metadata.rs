//! The parameters of `fence_sbd_k8s`, and the XML that describes them to Pacemaker.

use sbd_api::names::DEFAULT_NAMESPACE;

pub struct Parameter {
    pub name: &'static str,
    /// The letter of the short flag, such as `-o`.
    pub short: Option<char>,
    /// Pacemaker's name for the type of the value, such as `string` or `second`.
    pub kind: &'static str,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

/// Returns a string parameter with no default and no short flag.
const fn parameter(name: &'static str, help: &'static str) -> Parameter {
    Parameter { name, short: None, kind: "string", default: None, help }
}

impl Parameter {
    const fn with_default(self, kind: &'static str, default: &'static str) -> Self {
        Self { kind, default: Some(default), ..self }
    }
}

pub const PARAMETERS: [Parameter; 14] = [
    Parameter { short: Some('o'), default: Some("reboot"), ..parameter("action", "Fencing action") },
    Parameter { short: Some('n'), ..parameter("plug", "The name of the Node to fence") },
    parameter("remediation", "What off and reboot do: fence, degrade or report")
        .with_default("string", "fence"),
    Parameter {
        kind: "boolean",
        ..parameter("assume_fenced", "Report success after degrade or report, although the node still runs")
    },
    parameter("power_timeout", "How long to wait for the proof of death").with_default("second", "55"),
    parameter("max_proof_age", "The maximum age of a proof, or 0 for no limit").with_default("second", "120"),
    parameter("namespace", "The operator's namespace").with_default("string", DEFAULT_NAMESPACE),
    parameter("kubeconfig", "A kubeconfig file"),
    parameter("kubernetes_service_host", "The API server's host, instead of a kubeconfig"),
    parameter("kubernetes_service_port", "The API server's port").with_default("integer", "6443"),
    parameter("service_token_file", "A file with a bearer token for that server"),
    parameter("service_cert_file", "A file with that server's CA certificate"),
    parameter("nnf_node_name", "The Node's name, if this device fences only one node"),
    parameter("api_version", "Ignored: the version is discovered"),
];

const ACTIONS: [&str; 8] = ["on", "off", "reboot", "status", "list", "monitor", "metadata", "validate-all"];

/// Returns the output of the `metadata` action. All its text is constant, and none needs XML escaping.
pub fn xml() -> String {
    let parameters = PARAMETERS.map(|Parameter { name, short, kind, default, help }| {
        let short = short.map(|letter| format!("-{letter}, ")).unwrap_or_default();
        let default = default.map(|value| format!(r#" default="{value}""#)).unwrap_or_default();
        let flag = name.replace('_', "-") + if kind == "boolean" { "" } else { "=[value]" };
        format!(
            r#"    <parameter name="{name}" unique="0" required="0">
      <getopt mixed="{short}--{flag}"/>
      <content type="{kind}"{default}/>
      <shortdesc lang="en">{help}</shortdesc>
    </parameter>
"#
        )
    });
    let actions = ACTIONS.map(|name| format!("    <action name=\"{name}\"/>\n"));
    format!(
        r#"<?xml version="1.0"?>
<resource-agent name="fence_sbd_k8s" shortdesc="Fence agent for Kubernetes nodes under sbd-operator">
  <longdesc>Asks sbd-operator to fence a node, and succeeds only once the node is proven dead. It can also degrade or report a node, but those actions do not isolate it.</longdesc>
  <vendor-url/>
  <parameters>
{}  </parameters>
  <actions>
{}  </actions>
</resource-agent>
"#,
        parameters.concat(),
        actions.concat()
    )
}
